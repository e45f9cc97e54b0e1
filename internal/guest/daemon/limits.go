package daemon

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

const (
	statusTimedOut = 124
	statusKilled   = 128 + int(unix.SIGKILL)
	// limitDelay is how long after a kill its control.Limit may take to arrive.
	limitDelay = time.Second
	// keptLimits bounds those that are remembered.
	keptLimits = 256
)

// reachedLimits are the latest that the supervisor has posted.
type reachedLimits struct {
	mu     sync.Mutex
	timeUp string
	kills  []memoryKill
}

type memoryKill struct {
	control.Limit
	at time.Time
}

func (l *reachedLimits) post(w http.ResponseWriter, r *http.Request) error {
	var limit control.Limit
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4096)).Decode(&limit); err != nil {
		return invalid("reading the limit: %v", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if limit.TimeUp {
		l.timeUp = limit.Reason
	} else {
		l.kills = append(l.kills[max(len(l.kills)-keptLimits+1, 0):], memoryKill{limit, time.Now()})
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// explain gives the status and the reason of a command that a limit has just ended, or no reason.
func (l *reachedLimits) explain(p *process, status unix.WaitStatus) (int, string) {
	// A shell passes on the status of a child that was killed.
	killed, passedOn := status.Signal() == unix.SIGKILL && !p.killed.Load(), status.ExitStatus() == statusKilled
	ended := time.Now()
	matches := func(kill memoryKill) bool {
		if kill.at.Before(p.Started) {
			return false
		}
		return kill.PID == p.PID() || (passedOn || kill.PID == 0) && ended.Sub(kill.at) < 5*time.Second
	}
	for ; ; time.Sleep(10 * time.Millisecond) {
		l.mu.Lock()
		timeUp, kills := l.timeUp, l.kills
		l.mu.Unlock()
		if timeUp != "" {
			return statusTimedOut, timeUp
		}
		if !killed && !passedOn || time.Since(ended) > limitDelay {
			return 0, ""
		}
		for _, kill := range slices.Backward(kills) {
			if matches(kill) {
				return statusKilled, kill.Reason
			}
		}
	}
}
