// Package errclass marks an error as denied or as unsupported, for errors.Is,
// and leaves its text alone. Any other error means that something is broken, or
// that the request was malformed. It runs on either side of the wall.
package errclass

import (
	"errors"
	"fmt"
)

// ErrDenied matches the errors that Denied makes.
var ErrDenied = errors.New("denied")

// Denied is fmt.Errorf for something that a policy or a safety rule forbids.
func Denied(format string, args ...any) error {
	return &classed{fmt.Errorf(format, args...), ErrDenied}
}

// Unsupported is fmt.Errorf for something that this host, or this kind of
// sandbox, cannot do. The error matches errors.ErrUnsupported.
func Unsupported(format string, args ...any) error {
	return &classed{fmt.Errorf(format, args...), errors.ErrUnsupported}
}

type classed struct {
	error
	class error
}

func (c *classed) Is(target error) bool { return target == c.class }
func (c *classed) Unwrap() error        { return c.error }
