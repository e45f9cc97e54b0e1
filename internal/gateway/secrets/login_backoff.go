package secrets

import (
	"fmt"
	"net/http"
	"time"
)

const (
	// The wait after a failed refresh doubles from firstBackoff up to maxBackoff.
	firstBackoff = 10 * time.Second
	maxBackoff   = 10 * time.Minute
	// maxRetryAfter bounds the wait that a server may ask for.
	maxRetryAfter = 24 * time.Hour
	// maxHold is how long a request waits for the next try, rather than fail.
	maxHold = 15 * time.Second
)

// busyError is a token server's "not now". The login itself is still good.
type busyError struct {
	status int
	asked  time.Duration // by Retry-After; zero if it did not say
	until  time.Time     // of the next try
}

// Error names nothing of the host's, so the workload may be told.
func (e *busyError) Error() string {
	state := "is unavailable"
	if e.status == http.StatusTooManyRequests {
		state = "is limiting refreshes"
	}
	return fmt.Sprintf("the login's token server %s (%d); the next try is at %s, and there is no need to log in again",
		state, e.status, e.until.UTC().Format("15:04:05 UTC"))
}
