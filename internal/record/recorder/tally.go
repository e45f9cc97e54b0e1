package recorder

import (
	"slices"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// The bounds of a Tally's lists.
const (
	maxTallied       = 100
	maxTalliedAlerts = 1000
)

// Tally is what the closing summary needs of a record.
type Tally struct {
	// Blocked counts blocked actions, repeats included.
	Blocked int64
	// Targets has the first blocked event of each target, oldest first, with
	// Count covering all of that target. More says that there were others.
	Targets []audit.Event
	More    bool
	// Alerts has the first alerts.
	Alerts []audit.Event
	// Lost counts events that are known to be missing from the record.
	Lost int64
}

type tally struct {
	Tally
	index map[string]int
}

// add takes an event that has not been cleaned.
func (t *tally) add(e *audit.Event, scrub func(string) string) {
	cleaned := func() audit.Event {
		kept := *e
		clean(&kept, scrub)
		return kept
	}
	switch {
	case e.Kind == audit.Loss:
		t.Lost += e.Times()
	case e.Kind == audit.Alert:
		if !e.Repeat && len(t.Alerts) < maxTalliedAlerts {
			t.Alerts = append(t.Alerts, cleaned())
		}
	case e.Verdict == audit.Blocked && e.Kind != audit.Approval: // what was held has its own event
		t.Blocked += e.Times()
		if i, ok := t.index[e.Target]; ok {
			t.Targets[i].Count = t.Targets[i].Times() + e.Times()
		} else if len(t.Targets) < maxTallied {
			t.index[e.Target] = len(t.Targets)
			t.Targets = append(t.Targets, cleaned())
		} else {
			t.More = true
		}
	}
}

// Tally returns the counts so far.
func (r *Recorder) Tally() Tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.tally.Tally
	t.Targets, t.Alerts = slices.Clone(t.Targets), slices.Clone(t.Alerts)
	return t
}
