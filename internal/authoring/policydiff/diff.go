// Package policydiff says whether one policy allows more than another. It runs
// on the host. Where it cannot show that a change is safe, it calls it widening.
package policydiff

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// Effect is what a change does to access.
type Effect string

// The effects.
const (
	Widens  Effect = "widens"
	Narrows Effect = "narrows"
	Neutral Effect = "neutral"
)

// Change is one difference between two policies.
type Change struct {
	Effect Effect `json:"effect"`
	Key    string `json:"key"`
	Detail string `json:"detail"`
}

// Compare lists the changes from before to after, those that widen first. The
// policies' presets must have been applied.
func Compare(before, after *policy.Policy) ([]Change, error) {
	var err error
	from, to := side{Policy: before}, side{Policy: after}
	if from.rules, err = before.Compile(); err != nil {
		return nil, err
	}
	if to.rules, err = after.Compile(); err != nil {
		return nil, err
	}
	wider := &gains{from: from, to: to, judged: map[string]bool{}}
	narrower := &gains{from: to, to: from, judged: map[string]bool{}, reversed: true}
	wider.find()
	narrower.find()
	changes := slices.Concat(wider.changes, narrower.changes)
	old, now := flatten(before), flatten(after)
	for _, key := range sortedKeys(old, now) {
		if old[key] == now[key] || wider.judged[key] {
			continue
		}
		// This also covers any key that is added to the format later.
		change := Change{Widens, key, fmt.Sprintf("%.200s -> %.200s", orUnset(old[key]), orUnset(now[key]))}
		if key == "level" || key == "audit.max_size" || key == "approvals.timeout" || strings.HasPrefix(key, "env.") {
			change.Effect = Neutral
		}
		changes = append(changes, change)
	}
	order := []Effect{Widens, Narrows, Neutral}
	slices.SortStableFunc(changes, func(a, b Change) int { return slices.Index(order, a.Effect) - slices.Index(order, b.Effect) })
	return changes, nil
}

func orUnset(value string) string {
	return strings.Trim(cmp.Or(value, "unset"), `"`)
}

// flatten maps keys such as limits.memory to their JSON text.
func flatten(p *policy.Policy) map[string]string {
	flat := map[string]string{}
	var top map[string]json.RawMessage
	data, _ := json.Marshal(p) // a valid policy encodes
	_ = json.Unmarshal(data, &top)
	for key, value := range top {
		var section map[string]json.RawMessage
		if json.Unmarshal(value, &section) != nil {
			flat[key] = string(value)
		}
		for name, value := range section {
			flat[key+"."+name] = string(value)
		}
	}
	return flat
}

func sortedKeys[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

type side struct {
	*policy.Policy
	rules *policy.Rules
}

// gains finds what to allows and from does not. With the two sides reversed it
// finds what a change takes away.
type gains struct {
	from, to side
	reversed bool
	changes  []Change
	// judged has the keys that have been compared by their meaning.
	judged map[string]bool
}

// add notes a gain, given as a phrase such as "allows a.test:443".
func (g *gains) add(key, format string, args ...any) {
	change := Change{Widens, key, fmt.Sprintf(format, args...)}
	if g.reversed {
		change.Effect, change.Detail = Narrows, "no longer "+change.Detail
	}
	g.changes = append(g.changes, change)
}

func (g *gains) judge(keys ...string) {
	for _, key := range keys {
		g.judged[key] = true
	}
}

// value notes a change of a single value if wider is set.
func value[T any](g *gains, key string, from, to T, wider bool) {
	g.judge(key)
	switch {
	case wider && g.reversed:
		g.changes = append(g.changes, Change{Narrows, key, fmt.Sprintf("%v -> %v", to, from)})
	case wider:
		g.add(key, "%v -> %v", from, to)
	}
}

// ranked compares values that are listed from tightest to widest.
func ranked[T comparable](g *gains, key string, from, to T, order ...T) {
	value(g, key, from, to, from != to && (slices.Index(order, to) > slices.Index(order, from) || !slices.Contains(order, to)))
}

type number interface{ ~int | ~int64 | ~float64 }

// looser compares two bounds, of which zero is none.
func looser[T number](from, to T) bool { return from != 0 && (to == 0 || to > from) }

func bound[T number](g *gains, key string, from, to T) {
	text := func(n T) string {
		if n == 0 {
			return "none"
		}
		return fmt.Sprint(n)
	}
	value(g, key, text(from), text(to), looser(from, to))
}

// uncovered notes each of entries that no entry of others covers.
func uncovered[T any](g *gains, key, format string, entries, others []T, covers func(other, entry T) bool) {
	g.judge(key)
	for _, entry := range entries {
		if !slices.ContainsFunc(others, func(other T) bool { return covers(other, entry) }) {
			g.add(key, format, entry)
		}
	}
}

func same[T comparable](a, b T) bool { return a == b }
