// Package refusal is the error that a server's client may be shown. It runs on
// the host. The text of any other error stays in the server's log.
package refusal

import (
	"errors"
	"fmt"
)

// Error encodes as the body of an error in E2B's API.
type Error struct {
	Code    int    `json:"code"` // an HTTP status
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// New returns an *Error.
func New(code int, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Is reports whether err is a refusal with a code.
func Is(err error, code int) bool {
	refused, ok := errors.AsType[*Error](err)
	return ok && refused.Code == code
}
