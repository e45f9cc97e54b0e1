package policy

// Tools limits the tools of an MCP server. Limits.CommandTime bounds each call.
type Tools struct {
	// Allow, when not nil, is all that may be called. Nil allows any tool.
	Allow []ToolRule `json:"allow,omitzero"`
	// Rate bounds the calls of all tools together.
	Rate Rate `json:"rate,omitzero"`
}

// ToolRule allows one tool.
type ToolRule struct {
	Name    string `json:"name"`
	Approve bool   `json:"approve,omitempty"`
	// Schema is a JSON Schema file that the arguments must fit.
	Schema string `json:"schema,omitempty"`
	Rate   Rate   `json:"rate,omitzero"`
}

// Restricted reports whether any call may be refused.
func (t Tools) Restricted() bool { return t.Allow != nil || t.Rate != Rate{} }

// ToolCall is a decision on a tool, and what its calls must keep to.
type ToolCall struct {
	Decision
	Schema string
	Rates  []RateLimit
}

// Call decides on a tool by its exact name.
func (t Tools) Call(name string) ToolCall {
	call := ToolCall{Decision: allow(DefaultRule)}
	if t.Rate != (Rate{}) {
		call.Rates = []RateLimit{{"tools.rate", t.Rate}}
	}
	if t.Allow == nil {
		return call
	}
	for i, rule := range t.Allow {
		if rule.Name != name {
			continue
		}
		call.Rule, call.Schema = indexed("tools.allow", i), rule.Schema
		if rule.Approve {
			call.Verdict = Ask
		}
		if rule.Rate != (Rate{}) {
			call.Rates = append(call.Rates, RateLimit{call.Rule + ".rate", rule.Rate})
		}
		return call
	}
	return ToolCall{Decision: deny(DefaultRule, "not in tools.allow")}
}

func (p *Policy) checkTools(f *faults) {
	f.rate("tools.rate", p.Tools.Rate)
	seen := map[string]bool{}
	for i, rule := range p.Tools.Allow {
		key := indexed("tools.allow", i)
		f.require(rule.Name != "" && len(rule.Name) <= 128 && only(rule.Name, letters+digits+"_-./:"), key,
			"%q is not one tool's name: use up to 128 letters, digits and _-./:, and no pattern", rule.Name)
		f.require(!seen[rule.Name], key, "%q has a rule already; join the two", rule.Name)
		seen[rule.Name] = true
		f.rate(key+".rate", rule.Rate)
		if rule.Schema != "" {
			f.hostPath(key+".schema", rule.Schema)
		}
	}
}
