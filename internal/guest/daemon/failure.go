package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/sys/unix"
)

// code is one of Connect's error codes, by which clients choose an error's class.
type code string

const (
	canceled           code = "canceled"
	invalidArgument    code = "invalid_argument"
	deadlineExceeded   code = "deadline_exceeded"
	notFound           code = "not_found"
	alreadyExists      code = "already_exists"
	permissionDenied   code = "permission_denied"
	resourceExhausted  code = "resource_exhausted"
	failedPrecondition code = "failed_precondition"
	unimplemented      code = "unimplemented"
	internal           code = "internal"
	unauthenticated    code = "unauthenticated"
)

func (c code) status() int {
	switch c {
	case canceled:
		return 499
	case invalidArgument, failedPrecondition:
		return http.StatusBadRequest
	case deadlineExceeded:
		return http.StatusGatewayTimeout
	case notFound:
		return http.StatusNotFound
	case alreadyExists:
		return http.StatusConflict
	case permissionDenied:
		return http.StatusForbidden
	case resourceExhausted:
		return http.StatusTooManyRequests
	case unimplemented:
		return http.StatusNotImplemented
	case unauthenticated:
		return http.StatusUnauthorized
	}
	return http.StatusInternalServerError
}

// failure is an error as Connect sends it.
type failure struct {
	Code    code   `json:"code"`
	Message string `json:"message"`
}

func (f *failure) Error() string { return f.Message }

func fail(c code, format string, args ...any) error {
	return &failure{Code: c, Message: fmt.Sprintf(format, args...)}
}

// failureOf gives any error its code.
func failureOf(err error) *failure {
	if known, ok := errors.AsType[*failure](err); ok {
		return known
	}
	f := &failure{Code: internal, Message: err.Error()}
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENOENT:
		f.Code = notFound
	case unix.EACCES, unix.EPERM:
		f.Code = permissionDenied
	case unix.EROFS:
		f.Code, f.Message = permissionDenied, f.Message+"; write in the home folder or /tmp"
	case unix.ENOTDIR, unix.EISDIR, unix.EINVAL, unix.ENAMETOOLONG, unix.ELOOP, unix.ENOTEMPTY, unix.EEXIST, unix.E2BIG, unix.ERANGE:
		f.Code = invalidArgument
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		f.Code = deadlineExceeded
	case errors.Is(err, context.Canceled):
		f.Code = canceled
	}
	return f
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may have gone
}

func writeFailure(w http.ResponseWriter, err error) {
	f := failureOf(err)
	writeJSON(w, f.Code.status(), f)
}

// plainErrors serves a route outside Connect, whose errors have a numeric code.
func plainErrors(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err := serve(w, r)
		if err == nil {
			return
		}
		f := failureOf(err)
		status := f.Code.status()
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			status = http.StatusInsufficientStorage
		}
		writeJSON(w, status, struct {
			Code    int    `json:"code"`
			Message string `json:"message"`
		}{status, f.Message})
	}
}
