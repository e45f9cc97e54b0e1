package supervisor

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor/limits"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// killNotices is how many kills get a notice. The record has all.
	killNotices = 10
	// killWindow is how long after a kill a status of 137 is attributed to it, as a shell passes that on.
	killWindow = 5 * time.Second
	// maxProcessName is what Linux allows, with room for escapes.
	maxProcessName = 64
)

// limitKills are the processes that were killed at a limit.
type limitKills struct {
	mu     sync.Mutex
	count  int
	latest time.Time
	last   killReport
	// posting bounds the posts to a daemon that does not answer.
	posting chan struct{}
}

// killReport has a kill's reason as that of a run, and as a line for the user.
type killReport struct{ reason, line string }

// observe takes a wall's observations.
func (s *Sandbox) observe(o wall.Observation) {
	if o.Action == wall.OutOfMemory {
		s.noteKill(limits.Kill{Breach: limits.MemoryBreach(s.current().Limits.Memory), PID: o.PID, Name: o.Path, Size: int64(o.KiB) << 10})
	} else {
		s.noteRead(&o)
		s.noteChange(&o)
		s.judge.Observe(o)
	}
}

func (s *Sandbox) noteKill(kill limits.Kill) {
	who := "the largest process"
	if kill.Name != "" {
		name := s.scrub(kill.Name)
		who = plain.Line(name[:min(len(name), maxProcessName)])
	}
	if kill.PID != 0 {
		who += fmt.Sprintf(" (process %d)", kill.PID)
	}
	if kill.Size >= int64(policy.MiB) {
		who += fmt.Sprintf(", which had %d MiB,", kill.Size>>20)
	}
	reason := fmt.Sprintf("%s was killed: %s", who, kill.Detail)
	s.events.Record(audit.Event{
		Kind: audit.Limit, Verdict: audit.Blocked, Target: kill.Limit, Rule: "limits." + kill.Limit, PID: kill.PID, Reason: reason,
	})
	line := reason + "; raise that in the policy"
	if kill.Limit == limits.Memory {
		line += ", or with --memory"
		if s.whyNoMoreMemory() == nil {
			line += fmt.Sprintf("; `glassroom raise %s --memory SIZE` does so while the run lasts", s.run.ID)
		}
	}
	k := &s.limits.kills
	k.mu.Lock()
	defer k.mu.Unlock()
	k.count, k.latest, k.last = k.count+1, time.Now(), killReport{kill.Detail, line}
	switch {
	case k.count > killNotices:
	case s.config.Daemon:
		s.notice(fmt.Sprintf("run %s: %s", s.run.ID, line))
	default:
		s.notice(line)
	}
	if s.config.Daemon {
		select {
		case k.posting <- struct{}{}:
			go func() {
				s.notifyDaemon(control.Limit{PID: kill.PID, Reason: reason})
				<-k.posting
			}()
		default:
		}
	}
}

// killedSince describes the latest kill, if there has been one since then.
func (s *Sandbox) killedSince(then time.Time) killReport {
	k := &s.limits.kills
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.latest.After(then) {
		return k.last
	}
	return killReport{}
}

// awaitKill describes the kill that has just given a command the status 137. A kernel's report may be a moment behind.
func (s *Sandbox) awaitKill(started time.Time) string {
	if echo := time.Now().Add(-killWindow); echo.After(started) {
		started = echo
	}
	s.countKills()
	for deadline := time.Now().Add(250 * time.Millisecond); s.killedSince(started).line == "" && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	return s.killedSince(started).line
}

func (s *Sandbox) countKills() {
	if group := s.limits.group.Load(); group != nil {
		group.CountKills()
	}
}

// notifyDaemon lets the daemon give its clients the cause of a command's end. If that fails, they get the signal alone.
func (s *Sandbox) notifyDaemon(limit control.Limit) {
	const timeout = 2 * time.Second
	ctx, cancel := context.WithTimeout(s.alive, timeout)
	defer cancel()
	select {
	case <-s.limits.booted:
	case <-ctx.Done():
		return
	}
	body, _ := json.Marshal(limit) // it has only plain fields
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://daemon"+control.LimitPath, bytes.NewReader(body))
	if err != nil {
		return
	}
	stream, err := s.openRequest(ctx, &control.Request{Op: control.OpDialDaemon, Port: control.DaemonPort})
	if err != nil {
		return
	}
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(timeout)) // it never fails
	if request.Write(stream) == nil {
		_, _ = bufio.NewReader(stream).ReadByte() // any answer means that it knows
	}
}
