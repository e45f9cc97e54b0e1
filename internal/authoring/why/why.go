// Package why explains what a run was denied, and finds the narrowest rule that
// would allow it. It runs on the host. The events' text comes from a sandbox,
// so none of it may become a wildcard in a rule.
package why

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/policytext"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxDenials bounds the distinct denials that are explained.
const maxDenials = 1000

// Denial is one thing that was blocked, however often.
type Denial struct {
	Kind   audit.Kind `json:"kind"`
	Method string     `json:"method,omitempty"`
	Target string     `json:"target"`
	Count  int64      `json:"count"`
	Rule   string     `json:"rule"`
	Reason string     `json:"reason"`
	// AllowedSince says that the user has since let the run reach the host.
	AllowedSince bool `json:"allowed_since,omitempty"`
	Remedy
}

// Remedy says what would allow a denied action.
type Remedy struct {
	// Policy is YAML to add to the policy, and Flags does the same for one run.
	Policy string   `json:"policy,omitempty"`
	Flags  []string `json:"flags,omitempty"`
	// Command, without the word glassroom and the run's id, does so for a run that is still live.
	Command []string `json:"command,omitempty"`
	// Advice is what adding a rule cannot do, or why no rule would help.
	Advice  string `json:"advice,omitempty"`
	Warning string `json:"warning,omitempty"`
}

// Explainer gathers the denials of one run.
type Explainer struct {
	Denials []*Denial
	// Unexplained counts the blocked actions beyond the first distinct ones.
	Unexplained int64

	policy *policy.Policy
	rules  *policy.Rules
	home   string
	index  map[identity]*Denial
}

type identity struct {
	kind                         audit.Kind
	method, target, rule, reason string
}

// New explains by the policy that a run kept. home is the caller's home folder.
func New(p *policy.Policy, home string) (*Explainer, error) {
	p = p.Clone()
	for name, secret := range p.Secrets {
		secret.Value = "(not kept)"
		p.Secrets[name] = secret
	}
	rules, err := p.Compile()
	return &Explainer{policy: p, rules: rules, home: home, index: map[identity]*Denial{}}, err
}

// Record takes the run's next event.
func (x *Explainer) Record(e audit.Event) {
	if e.Kind == audit.Steer {
		x.follow(e)
	}
	if e.Verdict != audit.Blocked {
		return
	}
	if e.Kind == audit.HTTPRequest {
		e.Target, _, _ = strings.Cut(e.Target, "?")
	}
	id := identity{e.Kind, e.Method, e.Target, e.Rule, e.Reason}
	switch d := x.index[id]; {
	case d != nil:
		d.Count, d.AllowedSince = d.Count+e.Times(), false
	case len(x.Denials) == maxDenials:
		x.Unexplained += e.Times()
	default:
		d = &Denial{Kind: e.Kind, Method: e.Method, Target: e.Target, Count: e.Times(), Rule: e.Rule, Reason: e.Reason, Remedy: x.remedy(e)}
		x.index[id], x.Denials = d, append(x.Denials, d)
	}
}

func (x *Explainer) remedy(e audit.Event) Remedy {
	list, _, _ := strings.Cut(e.Rule, "[")
	switch {
	case e.Truncated:
		return Remedy{Advice: "The record contains only the start of this, so no rule can be given."}
	case e.Rule == "guard.decoys":
		return Remedy{
			Warning: "The workload tried to send a decoy credential away. Treat it as hijacked, and allow nothing that it asked for.",
		}
	case e.Rule == "docker.engine":
		return x.engine()
	case list == "network.deny" && x.isDeniedByUser(e.Rule):
		return x.deniedByUser(e)
	case list == "network.deny" || list == "commands.deny" || list == "syscalls.deny":
		return Remedy{Advice: "Deny beats allow, so only removing " + e.Rule + " would help."}
	case strings.HasPrefix(e.Rule, "limits."):
		return x.limit(strings.TrimPrefix(e.Rule, "limits."))
	case e.Rule == "budget":
		return Remedy{Advice: "Raise the budget in the policy or, for a suspended run, with `glassroom resume`."}
	case e.Rule == "guard.screen_input":
		return Remedy{
			Policy:  "guard:\n  screen_input: warn\n",
			Warning: "The text looks like instructions aimed at the agent. Read it before letting it through.",
		}
	}
	switch e.Kind {
	case audit.DNSQuery, audit.NetConnect, audit.HTTPRequest:
		return x.network(e)
	case audit.ImagePull:
		return x.pull(e)
	case audit.SecretUse:
		return x.secret(e)
	case audit.FileRead, audit.FileWrite, audit.FileDelete, audit.FileRename:
		return x.file(e)
	case audit.ProcessExec:
		return x.command(e)
	case audit.ToolCall:
		return x.tool(e)
	case audit.Approval:
		if rule, _, ok := Endpoint(asConnection(e)); ok && e.Rule == "network.unlisted" {
			return x.unlisted(rule, x.rules.Connect(rule.Host, rule.Port))
		}
		return Remedy{Advice: "It needed approval and got none. Answer with `glassroom approve` while the run waits."}
	}
	return noRule
}

var noRule = Remedy{Advice: "No rule allows this."}

// adding returns the YAML for what change adds to a policy.
func adding(change func(*policy.Policy)) string {
	p := &policy.Policy{}
	change(p)
	return policytext.Beyond(p, &policy.Policy{}, nil)
}

func (x *Explainer) tool(e audit.Event) Remedy {
	wider := x.policy.Clone()
	rule := policy.ToolRule{Name: e.Target}
	wider.Tools.Allow = append(wider.Tools.Allow, rule)
	switch {
	case e.Rule != policy.DefaultRule:
		return Remedy{Advice: "The tool is allowed, but this call did not keep to " + e.Rule + "."}
	case e.Op != "call" || wider.Validate() != nil:
		return noRule
	}
	return Remedy{Policy: adding(func(p *policy.Policy) { p.Tools.Allow = []policy.ToolRule{rule} })}
}

// limit doubles a limit, since the record cannot say how much was needed.
func (x *Explainer) limit(name string) Remedy {
	l := x.policy.Limits
	twice := map[string]string{
		"memory": (2 * l.Memory).String(), "disk": (2 * l.Disk).String(), "scratch": (2 * l.Scratch).String(),
		"upload": (2 * l.Upload).String(), "output": (2 * l.Output).String(), "processes": strconv.Itoa(2 * l.Processes),
		"time": (2 * l.Time).String(), "command_time": (2 * l.CommandTime).String(),
	}[name]
	if twice == "" || twice == "none" || twice == "0" {
		return Remedy{Advice: "Raise limits." + name + "."}
	}
	r := Remedy{
		Policy: fmt.Sprintf("limits:\n  %s: %s\n", name, twice),
		Advice: "That is twice the limit; the record cannot say how much is needed.",
	}
	if flag := map[string]string{"memory": "--memory", "time": "--timeout"}[name]; flag != "" {
		r.Flags, r.Command = []string{flag, twice}, []string{"raise", flag, twice}
	}
	return r
}
