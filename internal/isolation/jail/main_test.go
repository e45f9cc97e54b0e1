package jail_test

import _ "github.com/glassroom-sandbox/glassroom/internal/helper/builtin" // the jails that these tests start
