package monitor

import (
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// lateBy is how long after its end a connection or a request may be recorded, on a busy host.
const lateBy = 10 * time.Second

// pastRules were in force until the user changed them.
type pastRules struct {
	rules *policy.Rules
	until time.Time
}

// Follow has the monitor judge by a policy that the user has changed. Call it before the change takes effect.
func (m *Monitor) Follow(p *policy.Policy, rules *policy.Rules) {
	m.mu.Lock()
	defer m.mu.Unlock()
	j := &m.judge
	j.earlier = append(j.earlier, pastRules{j.Rules, time.Now()})
	j.Policy, j.Rules = p, rules
}

// trafficSince judges by each of the rules that were in force while the traffic lasted, as it is recorded at its end.
func (j *judge) trafficSince(e *audit.Event) policy.Decision {
	d := j.traffic(e, j.Rules)
	for _, past := range slices.Backward(j.earlier) {
		if d.Verdict != policy.Deny || time.Since(past.until) > time.Duration(e.Millis)*time.Millisecond+lateBy {
			break
		}
		if j.traffic(e, past.rules).Verdict != policy.Deny {
			return permitted
		}
	}
	return d
}
