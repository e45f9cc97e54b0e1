package monitor

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestTheMonitorFollowsTheUser(t *testing.T) {
	swapped := sandbox(t, func(p *policy.Policy) { p.Network.Allow[0].Host = "new.test" })
	lasting := with(did(audit.NetConnect, "ok.test:443"), func(e *audit.Event) { e.Millis = 3 * lateBy.Milliseconds() })
	for name, c := range map[string]struct {
		event    audit.Event
		isBreach bool
	}{
		"a host that is allowed now":               {did(audit.NetConnect, "new.test:443"), false},
		"a host that never was":                    {did(audit.NetConnect, "no.test:443"), true},
		"a connection from before it was denied":   {lasting, false},
		"a connection well after that host's deny": {did(audit.NetConnect, "ok.test:443"), true},
	} {
		m := New(Config{Sandbox: sandbox(t, nil), Next: &events{}, Contain: func(audit.Event) {}})
		m.Follow(swapped.Policy, swapped.Rules)
		m.judge.earlier[0].until = m.judge.earlier[0].until.Add(-2 * lateBy)
		m.Record(c.event)
		if _, breached := m.Breach(); breached != c.isBreach {
			t.Errorf("%s is a breach: %v", name, breached)
		}
	}
}
