package why

import (
	"fmt"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// follow marks the denials of a host that the user has allowed while the run lasted, or denied again.
func (x *Explainer) follow(e audit.Event) {
	named, err := policy.ParseHostRule(e.Target)
	if err != nil || e.Op != "allow" && e.Op != "deny" {
		return
	}
	trial := policy.Default(policy.Standard)
	trial.Network.Allow = []policy.HostRule{named}
	rules, err := trial.Compile()
	for _, d := range x.Denials {
		if err != nil || len(d.Command) != 2 || d.Command[0] != "allow" {
			continue
		}
		blocked, _ := policy.ParseHostRule(d.Command[1])
		if blocked.Port == 0 && rules.Lookup(blocked.Host).Allowed() || rules.Connect(blocked.Host, blocked.Port).Allowed() {
			d.AllowedSince = e.Op == "allow"
		}
	}
}

// isDeniedByUser reports whether an entry of network.deny came with `glassroom deny`, which adds after the policy's own.
func (x *Explainer) isDeniedByUser(rule string) bool {
	var index int
	_, err := fmt.Sscanf(rule, "network.deny[%d]", &index)
	return err == nil && index >= len(x.policy.Network.Deny)
}

func (x *Explainer) deniedByUser(e audit.Event) Remedy {
	r := Remedy{Advice: "You denied it while the run lasted."}
	if rule, _, ok := Endpoint(e); ok {
		r.Command = []string{"allow", rule.Target()}
	}
	return r
}

// asConnection restates an approval's event as the request or the connection that it was about.
func asConnection(e audit.Event) audit.Event {
	if e.Kind = audit.HTTPRequest; !strings.Contains(e.Target, "://") {
		e.Kind = audit.NetConnect
	}
	return e
}
