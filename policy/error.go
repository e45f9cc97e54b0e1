package policy

import (
	"fmt"
	"strings"
)

// Error is one fault in a policy.
type Error struct {
	// File, Line and Column are set for a fault in a file.
	File         string
	Line, Column int
	// Key is a path such as network.allow[2].host, or empty for the whole.
	Key     string
	Message string
}

// Error returns FILE:LINE:COLUMN: KEY: MESSAGE, without the parts that are not set.
func (e *Error) Error() string {
	var parts []string
	switch {
	case e.Line > 0:
		parts = append(parts, fmt.Sprintf("%s:%d:%d", e.File, e.Line, e.Column))
	case e.File != "":
		parts = append(parts, e.File)
	}
	if e.Key != "" {
		parts = append(parts, e.Key)
	}
	return strings.Join(append(parts, e.Message), ": ")
}
