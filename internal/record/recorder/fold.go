package recorder

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// The first of a series of like events is always written at once. Later ones
// are only counted, for a time that doubles with each line they make.
const (
	firstHold      = time.Second
	maxHold        = 5 * time.Minute
	maxBlockedHold = 10 * time.Second
	seriesGap      = time.Minute // of silence, after which a series starts anew
	maxSeries      = 32 << 10
	maxHeldBytes   = 8 << 20
)

// foldKey is a hash so that long paths cost no memory, and a strong one so
// that a workload cannot make one event pass for a repeat of another.
type foldKey [sha256.Size]byte

// keyOf returns what like events share, or false for one that is never folded.
// The process id is left out: each compiler of a build reads the same headers.
func keyOf(e *audit.Event) (foldKey, bool) {
	switch e.Kind {
	case audit.FileRead, audit.FileWrite, audit.FileDelete, audit.FileRename, audit.Syscall, audit.DNSQuery, audit.SecretUse, audit.Alert:
	case audit.ProcessExec, audit.NetConnect, audit.HTTPRequest, audit.ImagePull, audit.ToolCall, audit.Limit:
		if e.Verdict != audit.Blocked {
			return foldKey{}, false
		}
	default:
		return foldKey{}, false
	}
	buf := make([]byte, 0, 512)
	for _, fields := range [][]string{{
		string(e.Kind), string(e.Verdict), string(e.Outcome), e.Target, e.To, e.Exe, e.Rule, e.Reason, e.Op, e.Errno,
		e.Body, e.Cwd, e.Script, e.Protocol, e.Query, e.Address, e.Method, e.Secret, strconv.Itoa(e.Status),
		strconv.FormatBool(e.Unconfirmed),
	}, e.Argv} {
		for _, field := range fields {
			buf = append(binary.AppendUvarint(buf, uint64(len(field))), field...)
		}
	}
	return sha256.Sum256(buf), true
}

// series is what is known of one foldKey.
type series struct {
	batch   uint64 // its first event is in this batch,
	index   int    // at this place
	seen    time.Time
	hold    time.Duration
	repeats *repeats
}

// repeats is the repeats of a series that are not yet written.
type repeats struct {
	event *audit.Event
	size  int
	due   time.Time
}

func merge(into, e *audit.Event, now time.Time) {
	into.Count, into.Last = into.Times()+e.Times(), now.UTC()
	into.Bytes += e.Bytes
	into.Sent += e.Sent
	if into.Repeat && into.PID != e.PID {
		into.PID, into.PPID = 0, 0
	}
}

// fold counts e as a repeat if it is one. The caller holds r.mu.
func (r *Recorder) fold(key foldKey, e *audit.Event, now time.Time) bool {
	s := r.series[key]
	switch {
	case s == nil, s.repeats == nil && now.Sub(s.seen) > seriesGap:
		return false
	case s.repeats != nil:
		merge(s.repeats.event, e, now)
	case s.batch == r.batch:
		merge(r.queue[s.index], e, now)
	default:
		longest := maxHold
		if e.Verdict != audit.Allowed {
			longest = maxBlockedHold
		}
		s.hold = min(max(2*s.hold, firstHold), longest)
		s.repeats = &repeats{due: now.Add(s.hold)}
		s.repeats.event, s.repeats.size = r.keep(e)
		s.repeats.event.Repeat, s.repeats.event.Last = true, now.UTC()
		if r.holding = append(r.holding, s); len(r.holding) == 1 {
			r.wake()
		}
		if r.heldBytes += s.repeats.size; r.heldBytes > maxHeldBytes {
			r.release(now, true)
		}
	}
	s.seen = now
	return true
}

// remember starts a series with the event that was queued last.
func (r *Recorder) remember(key foldKey, now time.Time) {
	index := len(r.queue) - 1
	if len(r.series) >= maxSeries {
		r.release(now, true)
		clear(r.series)
	}
	r.series[key] = &series{batch: r.batch, index: index, seen: now}
}

// release queues the repeats that are due, or all, in the order they last happened.
func (r *Recorder) release(now time.Time, all bool) {
	var due []*repeats
	r.holding = slices.DeleteFunc(r.holding, func(s *series) bool {
		if !all && s.repeats.due.After(now) {
			return false
		}
		due, s.repeats = append(due, s.repeats), nil
		return true
	})
	slices.SortStableFunc(due, func(a, b *repeats) int { return a.event.Last.Compare(b.event.Last) })
	for _, h := range due {
		h.event.Time = now.UTC()
		r.heldBytes -= h.size
		r.enqueue(h.event, h.size)
	}
}
