package policy

import (
	"fmt"
)

// Verdict is the answer to "may this happen?". The zero value denies.
type Verdict int

// The verdicts.
const (
	Deny Verdict = iota
	Allow
	// Ask allows the action once a person has approved it.
	Ask
)

// String returns allow, ask or deny.
func (v Verdict) String() string {
	switch v {
	case Allow:
		return "allow"
	case Ask:
		return "ask"
	}
	return "deny"
}

// DefaultRule is the rule of a decision that no part of the policy made.
const DefaultRule = "default"

// Decision is a verdict and its grounds.
type Decision struct {
	Verdict Verdict
	// Rule is a path in the policy, such as network.allow[2], or DefaultRule.
	Rule string
	// Reason is a phrase such as "not in network.allow". It is empty for Allow.
	Reason string
}

// Allowed reports whether the action may happen without asking.
func (d Decision) Allowed() bool { return d.Verdict == Allow }

func allow(rule string) Decision        { return Decision{Verdict: Allow, Rule: rule} }
func deny(rule, reason string) Decision { return Decision{Rule: rule, Reason: reason} }

func indexed(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }
