// Package monitor watches a run's events on their way to the record. It runs
// on the host, in the supervisor.
//
// It asks the policy afresh about everything that a wall let through, sharing
// no state with the walls, and has the run contained if one has failed. It
// also compares the run with earlier ones, and tells new alerts from repeats.
package monitor

import (
	"sync"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
)

// maxAlerts bounds the new alerts of each sort in a run. Further ones are
// recorded as repeats, so a flood of one sort cannot bury another.
const maxAlerts = 20

// The sorts of alert that the monitor raises, as an event's Op.
const (
	AlertBreach     = "breach"
	AlertHost       = "new-host"
	AlertExecutable = "new-executable"
	AlertOutlier    = "outlier"
)

// Config describes the run to watch.
type Config struct {
	Sandbox Sandbox
	// Next gets every event, and the monitor's alerts.
	Next event.Sink
	// Contain is called once, on a goroutine of its own, with the first breach.
	Contain func(audit.Event)
	// Baseline has the earlier runs. It may be nil.
	Baseline *Baseline
}

// Monitor is an event.Sink.
type Monitor struct {
	config Config

	mu     sync.Mutex
	judge  judge
	habits habits
	alerts map[string]map[alertKey]bool // by sort
	breach *audit.Event                 // the first
}

type alertKey struct{ target, reason string }

// New returns a Monitor.
func New(config Config) *Monitor {
	return &Monitor{
		config: config,
		judge:  judge{Sandbox: config.Sandbox, approved: map[string]bool{}, made: map[string]bool{}},
		habits: newHabits(config.Baseline),
		alerts: map[string]map[alertKey]bool{},
	}
}

// Describe replaces Config.Sandbox, for a caller that learns more of it after
// the first events, and before the workload starts.
func (m *Monitor) Describe(sandbox Sandbox) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.judge.Sandbox = sandbox
}

// Record passes an event on, as a breach if it is one, with the alerts it raises.
func (m *Monitor) Record(e audit.Event) {
	alerts := m.look(&e)
	m.config.Next.Record(e)
	m.raise(alerts)
}

func (m *Monitor) look(e *audit.Event) (alerts []audit.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e.Kind == audit.Alert {
		e.Repeat = !m.isNew(e)
		return nil
	}
	if rule, reason := m.judge.forbids(e); reason != "" {
		e.Verdict, e.Rule, e.Reason = audit.Breach, rule, reason
	}
	if e.Verdict == audit.Breach {
		alerts = append(alerts, audit.Event{
			Kind: audit.Alert, Op: AlertBreach, Target: e.Target, Rule: e.Rule, PID: e.PID, Exe: e.Exe,
			Reason: "a forbidden " + string(e.Kind) + " happened: " + e.Reason,
		})
		// Containment comes before the record, which may have to wait for the disk.
		if m.breach == nil {
			m.breach = new(*e)
			go m.config.Contain(*e)
		}
	}
	return append(alerts, m.habits.see(e)...)
}

func (m *Monitor) raise(alerts []audit.Event) {
	for _, alert := range alerts {
		// What the monitor repeats is already in the record as the event itself.
		if m.look(&alert); !alert.Repeat {
			m.config.Next.Record(alert)
		}
	}
}

func (m *Monitor) isNew(alert *audit.Event) bool {
	seen, key := m.alerts[alert.Op], alertKey{alert.Target, alert.Reason}
	if seen[key] || len(seen) == maxAlerts {
		return false
	}
	if seen == nil {
		seen = map[alertKey]bool{}
		m.alerts[alert.Op] = seen
	}
	seen[key] = true
	return true
}

// Breach returns the first breach, if there has been one.
func (m *Monitor) Breach() (audit.Event, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.breach == nil {
		return audit.Event{}, false
	}
	return *m.breach, true
}

// Finish judges how long the run took, in milliseconds, and adds the run to
// the baseline unless it was breached. Call it before the record ends.
func (m *Monitor) Finish(millis int64) error {
	m.mu.Lock()
	alerts := m.habits.measure(runTime, millis)
	var err error
	if m.breach == nil {
		err = m.habits.save()
	}
	m.mu.Unlock()
	m.raise(alerts)
	return err
}
