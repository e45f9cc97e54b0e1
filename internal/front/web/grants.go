package web

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/why"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func explainerOf(run *store.Run) *why.Explainer {
	var p policy.Policy
	data, err := run.Policy()
	if err != nil || json.Unmarshal(data, &p) != nil {
		return nil
	}
	explainer, err := why.New(&p, "")
	if err != nil {
		return nil
	}
	return explainer
}

// explain notes a blocked contact that `glassroom why` has not met before.
func (t *tally) explain(host *hostUse, e audit.Event) {
	if t.explainer == nil {
		return
	}
	before := len(t.explainer.Denials)
	t.explainer.Record(e)
	for _, denial := range t.explainer.Denials[before:] {
		if len(denial.Command) == 2 && denial.Command[0] == "allow" {
			host.unlisted = append(host.unlisted, denial)
		}
		host.Warning = cmp.Or(denial.Warning, host.Warning)
	}
}

// addGrant follows the user's allowing or denying a host, which then has a row even if the run never tries it.
func (t *tally) addGrant(e audit.Event) {
	rule, err := policy.ParseHostRule(e.Target)
	if err != nil { // a preset
		return
	}
	if t.explainer != nil {
		t.explainer.Record(e)
	}
	host := t.hosts[rule.Host]
	if host == nil {
		host = t.addHost(rule.Host)
		host.Last = e.Time
	}
	if e.Op == "allow" {
		host.Granted = note(host.Granted, rule.Target())
		return
	}
	// A reply that is being written may share the list.
	denied := func(target string) bool { return rule.Port == 0 || target == rule.Target() }
	host.Granted = slices.DeleteFunc(slices.Clone(host.Granted), denied)
}

// shown returns the host as the API gives it.
func (host *hostUse) shown() hostUse {
	shown := *host
	for _, denial := range host.unlisted {
		if !denial.AllowedSince {
			shown.Allowable = note(shown.Allowable, denial.Command[1])
		}
	}
	return shown
}
