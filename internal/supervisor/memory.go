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
	"github.com/glassroom-sandbox/glassroom/internal/control"
	"github.com/glassroom-sandbox/glassroom/internal/daemon"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/limits"
	"github.com/glassroom-sandbox/glassroom/internal/plain"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// killNotices is how many kills the user is told of. The record has all.
	killNotices = 10
	// killEcho is how long after a kill a status of 137 is put down to it, as a shell passes that on.
	killEcho = 5 * time.Second
	// maxProcessName is what Linux allows, with room for escapes.
	maxProcessName = 64
)

// memoryKills are the processes that were killed at the memory limit.
type memoryKills struct {
	mu     sync.Mutex
	count  int
	latest time.Time
	reason string // of the latest
	// posting bounds the posts to a daemon that does not answer.
	posting chan struct{}
}

// observe takes a wall's observations.
func (s *Sandbox) observe(o isolation.Observation) {
	if o.Action == isolation.OutOfMemory {
		s.noteKill(limits.Kill{PID: o.PID, Name: o.Path, Size: int64(o.KiB) << 10})
	} else {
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
	reason := fmt.Sprintf("%s was killed: %s", who, limits.OutOfMemory(s.policy.Limits.Memory))
	s.events.Record(audit.Event{
		Kind: audit.Limit, Verdict: audit.Blocked, Target: limits.Memory, Rule: "limits.memory", PID: kill.PID, Reason: reason,
	})
	k := &s.limits.kills
	k.mu.Lock()
	defer k.mu.Unlock()
	k.count, k.latest, k.reason = k.count+1, time.Now(), reason+"; raise that in the policy, or with --memory"
	switch {
	case k.count > killNotices:
	case s.config.Daemon:
		s.notice(fmt.Sprintf("run %s: %s", s.run.ID, k.reason))
	default:
		s.notice(k.reason)
	}
	if s.config.Daemon {
		select {
		case k.posting <- struct{}{}:
			go func() {
				s.tellDaemon(daemon.Limit{PID: kill.PID, Reason: reason})
				<-k.posting
			}()
		default:
		}
	}
}

// killedSince describes the latest kill, if there has been one since then.
func (s *Sandbox) killedSince(then time.Time) (reason string) {
	k := &s.limits.kills
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.latest.After(then) {
		return k.reason
	}
	return ""
}

// awaitKill describes the kill that has just given a command the status 137. A kernel's report may be a moment behind.
func (s *Sandbox) awaitKill(started time.Time) string {
	if echo := time.Now().Add(-killEcho); echo.After(started) {
		started = echo
	}
	s.countKills()
	for deadline := time.Now().Add(250 * time.Millisecond); s.killedSince(started) == "" && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	return s.killedSince(started)
}

func (s *Sandbox) countKills() {
	if group := s.limits.group.Load(); group != nil {
		group.CountKills()
	}
}

// tellDaemon lets the daemon give its clients the cause of a command's end. If that fails, they get the signal alone.
func (s *Sandbox) tellDaemon(limit daemon.Limit) {
	const patience = 2 * time.Second
	ctx, cancel := context.WithTimeout(s.alive, patience)
	defer cancel()
	select {
	case <-s.limits.booted:
	case <-ctx.Done():
		return
	}
	body, _ := json.Marshal(limit) // it has only plain fields
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://daemon"+daemon.LimitPath, bytes.NewReader(body))
	if err != nil {
		return
	}
	stream, err := s.converse(ctx, &control.Request{Op: control.OpDialDaemon, Port: control.DaemonPort})
	if err != nil {
		return
	}
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(patience)) // it never fails
	if request.Write(stream) == nil {
		_, _ = bufio.NewReader(stream).ReadByte() // any answer means that it knows
	}
}
