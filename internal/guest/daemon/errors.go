package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
)

// fail makes an error with a code, by which clients choose the error's class.
func fail(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

func invalid(format string, args ...any) error {
	return fail(connect.CodeInvalidArgument, format, args...)
}

// withCode makes any error but nil a *connect.Error.
func withCode(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		return connect.NewError(connect.CodeDeadlineExceeded, context.DeadlineExceeded)
	}
	if _, coded := errors.AsType[*connect.Error](err); coded || err == nil {
		return err
	}
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.ENOENT:
		return connect.NewError(connect.CodeNotFound, err)
	case unix.EACCES, unix.EPERM:
		return connect.NewError(connect.CodePermissionDenied, err)
	case unix.EROFS:
		return fail(connect.CodePermissionDenied, "%w; write in the home folder or /tmp", err)
	case unix.ENOTDIR, unix.EISDIR, unix.EINVAL, unix.ENAMETOOLONG, unix.ELOOP, unix.ENOTEMPTY, unix.EEXIST, unix.E2BIG, unix.ERANGE:
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	return connect.NewError(connect.CodeInternal, err)
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may have gone
}

// plainRoute serves a route outside Connect, whose errors have a numeric code.
type plainRoute func(http.ResponseWriter, *http.Request) error

func (serve plainRoute) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err, failed := errors.AsType[*connect.Error](withCode(serve(w, r)))
	if !failed {
		return
	}
	status := cmp.Or(map[connect.Code]int{
		connect.CodeInvalidArgument:  http.StatusBadRequest,
		connect.CodeUnauthenticated:  http.StatusUnauthorized,
		connect.CodePermissionDenied: http.StatusForbidden,
		connect.CodeNotFound:         http.StatusNotFound,
	}[err.Code()], http.StatusInternalServerError)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		status = http.StatusInsufficientStorage
	}
	writeJSON(w, status, struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}{status, err.Message()})
}
