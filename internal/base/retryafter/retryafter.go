// Package retryafter reads the HTTP header of that name.
package retryafter

import (
	"net/http"
	"strconv"
	"time"
)

// Wait returns the wait that h asks for, in seconds or with a date, up to most. It is zero if h asks for none.
func Wait(h http.Header, most time.Duration) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 64); err == nil {
		return time.Duration(min(seconds, uint64(most/time.Second))) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(date), 0), most)
	}
	return 0
}
