//go:build faults

package fault

import (
	"os"
	"slices"
	"strings"
)

// variable lists the names of walls, with commas between them.
const variable = "GLASSROOM_WALLS_OFF"

var off = os.Getenv(variable)

// Off reports whether a wall is switched off.
func Off(wall string) bool { return slices.Contains(strings.Split(off, ","), wall) }

// Environ is what a helper process must be given to have the same switches.
func Environ() []string { return []string{variable + "=" + off} }
