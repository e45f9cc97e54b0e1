//go:build !embedded

package supervisor

import _ "github.com/glassroom-sandbox/glassroom/internal/helper/builtin" // a build without helpers starts itself again
