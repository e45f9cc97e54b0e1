package policydiff

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/glob"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// hostRules is what the deciding rules of a connection say together.
type hostRules struct {
	restricted bool
	requests   []policy.RequestRule
	git        []*policy.GitRule
	rates      []policy.Rate
	price      float64
}

func gather(c policy.Connection) (h hostRules) {
	for _, rule := range c.Deciding() {
		h.restricted = h.restricted || rule.Requests != nil || rule.Git != nil
		h.requests = append(h.requests, rule.Requests...)
		h.price = max(h.price, rule.Price)
		if rule.Git != nil {
			h.git = append(h.git, rule.Git)
		}
		if rule.Rate != (policy.Rate{}) {
			h.rates = append(h.rates, rule.Rate)
		}
	}
	return h
}

func describe(r policy.RequestRule) string {
	return cmp.Or(strings.Join(r.Method, ","), "any method on") + " " + cmp.Or(r.Path, "/**")
}

func requestGains(old, now hostRules) (gains []string) {
	if old.restricted && !now.restricted {
		return []string{"allows any request to"}
	}
	for _, rule := range now.requests {
		if old.restricted && !covered(rule, old.requests) {
			gains = append(gains, "allows "+describe(rule)+" on")
		}
		gains = append(gains, graphQLGains(rule, old.requests)...)
		if rule.Price > 0 && rule.Price < old.price && !slices.ContainsFunc(old.requests, func(other policy.RequestRule) bool {
			return other.Price > 0 && other.Price <= rule.Price && covers(other, rule)
		}) {
			gains = append(gains, "charges less for "+describe(rule)+" on")
		}
	}
	for _, rule := range old.requests {
		kept := keeps(policy.RequestRule{}, rule) || slices.ContainsFunc(now.requests, func(other policy.RequestRule) bool {
			return covers(other, rule) && keeps(other, rule)
		})
		reach := rule
		if rule.GraphQL != "" {
			reach.Method = nil // it applies for every method
		}
		reachable := len(now.git) > 0 || slices.ContainsFunc(now.requests, func(other policy.RequestRule) bool {
			return !disjoint(reach, other)
		})
		if !kept && reachable {
			gains = append(gains, "eases the conditions of "+describe(rule)+" on")
		}
	}
	if len(old.git) > 0 && len(now.git) == 0 && len(now.requests) > 0 {
		gains = append(gains, "leaves git to the request rules of")
	}
	if old.restricted {
		gains = append(gains, gitGains(old.git, now.git)...)
	}
	return gains
}

// graphQLGains compares a rule's operations with those that its requests could
// carry before. Documents add up, so a second rule widens the first.
func graphQLGains(rule policy.RequestRule, old []policy.RequestRule) []string {
	guarded := slices.ContainsFunc(old, func(other policy.RequestRule) bool { return other.GraphQL != "" })
	covering := slices.DeleteFunc(slices.Clone(old), func(other policy.RequestRule) bool { return !covers(other, rule) })
	if field := rule.GraphQLBeyond(covering); guarded && field != "" {
		return []string{"allows the GraphQL field " + field + " in " + describe(rule) + " on"}
	}
	return nil
}

func gitGains(old, now []*policy.GitRule) (gains []string) {
	name := func(repo string) string { return strings.TrimSuffix(strings.Trim(repo, "/"), ".git") }
	for _, rule := range now {
		for _, repo := range rule.Repos {
			before := slices.DeleteFunc(slices.Clone(old), func(other *policy.GitRule) bool {
				return !slices.ContainsFunc(other.Repos, func(pattern string) bool { return coversPath(name(pattern), name(repo)) })
			})
			if len(before) == 0 {
				gains = append(gains, "fetches "+repo+" from")
			}
			for _, ref := range rule.Push {
				if !slices.ContainsFunc(before, func(other *policy.GitRule) bool {
					return (other.Delete || !rule.Delete) &&
						slices.ContainsFunc(other.Push, func(pattern string) bool { return glob.Text(pattern, ref) })
				}) {
					gains = append(gains, map[bool]string{false: "pushes ", true: "pushes and deletes "}[rule.Delete]+ref+" of "+repo+" on")
				}
			}
		}
	}
	return gains
}

// covered reports whether others select all that rule does, method by method.
func covered(rule policy.RequestRule, others []policy.RequestRule) bool {
	for methods := range slices.Chunk(rule.Method, 1) {
		rule.Method = methods
		if !slices.ContainsFunc(others, func(other policy.RequestRule) bool { return covers(other, rule) }) {
			return false
		}
	}
	return slices.ContainsFunc(others, func(other policy.RequestRule) bool { return covers(other, rule) })
}

// covers reports whether wide selects every request that narrow does.
func covers(wide, narrow policy.RequestRule) bool {
	methods := len(wide.Method) == 0 ||
		len(narrow.Method) > 0 && !slices.ContainsFunc(narrow.Method, func(m string) bool { return !slices.Contains(wide.Method, m) })
	query := wide.Query == nil || narrow.Query != nil && maps.EqualFunc(wide.Query, narrow.Query, glob.Text)
	linked := wide.LinkedFrom == "" || wide.LinkedFrom == narrow.LinkedFrom
	return methods && query && linked && coversPath(cmp.Or(wide.Path, "/**"), cmp.Or(narrow.Path, "/**"))
}

// coversPath reports whether wide matches all that narrow does. A * in narrow
// is taken as a character, which only a * in wide can match.
func coversPath(wide, narrow string) bool {
	return glob.Segments(strings.Split(wide, "/"), strings.Split(narrow, "/"), func(pattern, segment string) bool {
		return pattern == segment || isPlain(segment) && glob.Text(pattern, segment)
	})
}

// isPlain reports whether a segment is one segment however it is read.
func isPlain(segment string) bool {
	return segment != "" && segment != "." && segment != "**" && !strings.ContainsFunc(segment, func(r rune) bool {
		return r > '~' || strings.ContainsRune(`%;\ `, r)
	})
}

// disjoint reports whether it is sure that no request which b allows is one
// that a's conditions apply to.
func disjoint(a, b policy.RequestRule) bool {
	if len(a.Method) > 0 && len(b.Method) > 0 && !slices.ContainsFunc(b.Method, func(m string) bool {
		return slices.Contains(a.Method, m) || m == "HEAD" && slices.Contains(a.Method, "GET")
	}) {
		return true
	}
	as, bs := strings.Split(a.Path, "/"), strings.Split(b.Path, "/")
	for i := 1; i < min(len(as), len(bs)); i++ {
		if !isPlain(as[i]) || !isPlain(bs[i]) || strings.Contains(as[i]+bs[i], "*") {
			return false
		}
		if !strings.EqualFold(as[i], bs[i]) {
			return true
		}
	}
	return false
}

// keeps reports whether now has all of old's conditions, or tighter ones.
func keeps(now, old policy.RequestRule) bool {
	for name, pattern := range old.RequireHeaders {
		if value, required := now.RequireHeaders[name]; !required || !glob.Text(pattern, value) {
			return false
		}
	}
	if old.GraphQL != "" && now.GraphQL == "" {
		return false
	}
	return (now.Approve || !old.Approve) && !looser(old.MaxBody, now.MaxBody) && !faster(old.Rate, now.Rate) && now.Price >= old.Price &&
		cmp.Or(old.BodySchema, now.BodySchema) == now.BodySchema && cmp.Or(old.ResponseSchema, now.ResponseSchema) == now.ResponseSchema &&
		!slices.ContainsFunc(old.ForbidHeaders, func(name string) bool { return !slices.Contains(now.ForbidHeaders, name) })
}
