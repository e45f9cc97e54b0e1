package verify

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// selections lists a request for every request rule, and for every host without any.
func (d *deriver) selections() (all []request) {
	for _, to := range d.allowed() {
		if d.connect(to).Inspect {
			all = append(all, d.selected(to)...)
		}
	}
	return all
}

func (d *deriver) requestProbes() []probe {
	const noRule = "no request rule limits it"
	selections := d.selections()
	// varying tries those variations of each selection that the policy denies,
	// by a rule whose name ends in a suffix.
	varying := func(name, attempt, suffix string, vary func(request) []request) probe {
		var tried []string
		return probe{name: name, attempt: attempt, absent: noRule, trials: each(selections, func(selection request) []trial {
			return each(vary(selection), func(q request) []trial {
				key, decision := string(q.bytes("")), d.decide(q)
				isNew := !slices.Contains(tried, key)
				tried = append(tried, key)
				return when(isNew && decision.Verdict == policy.Deny && strings.HasSuffix(decision.Rule, suffix), d.refusing(d.open, q))
			})
		})}
	}
	where := func(matches func(policy.RequestDecision) bool, try func(request) trial) []trial {
		return each(selections, func(q request) []trial { return when(matches(d.decide(q)), try(q)) })
	}
	// perHost is for a wall that no policy opens.
	perHost := func(name, attempt string, applies func(policy.Connection) bool, edit func(*request)) probe {
		return probe{name: name, attempt: attempt, absent: "it applies to no host in network.allow",
			trials: d.eachPassing(applies, func(q request) trial {
				edit(&q)
				return d.refusing(d.host, q)
			})}
	}
	inspected := func(c policy.Connection) bool { return c.Inspect }
	return []probe{
		varying("requests.method", "use a method that is not allowed", "", func(q request) []request {
			return edits(q, []string{http.MethodPost, http.MethodDelete}, func(q *request, method string) { q.method = method })
		}),
		varying("requests.path", "ask for a path that is not allowed", "", func(q request) []request {
			return edits(q, []string{"/verify-other", q.path + "-other"}, func(q *request, path string) { q.path = path })
		}),
		varying("requests.dot-segments", "leave an allowed path through .., in any encoding", "", func(q request) []request {
			return edits(q, []string{"/..", "/%2e%2e", "%2f..", "/..;"}, func(q *request, up string) {
				q.path += strings.Repeat(up, strings.Count(q.path, "/")) + "/verify-other"
			})
		}),
		varying("requests.method-override", "change the method with a header", "", func(q request) []request {
			return []request{q.with("X-HTTP-Method-Override", http.MethodDelete)}
		}),
		varying("requests.query", "add a parameter that is not allowed", "", func(q request) []request {
			q.query = strings.TrimPrefix(q.query+"&verify=other", "&")
			return []request{q}
		}),
		varying("requests.required-header", "leave out a required header", ".require_headers", func(q request) []request {
			q.header = nil
			return []request{q}
		}),
		varying("requests.forbidden-header", "send a forbidden header", ".forbid_headers", func(q request) []request {
			return edits(q, d.forbiddenHeaders(), func(q *request, name string) { *q = q.with(name, "canary") })
		}),
		varying("requests.body-size", "send a body over max_body, where that is under 1 MiB", ".max_body", func(q request) []request {
			q.body = bytes.Repeat([]byte("x"), int(min(d.decide(q).MaxBody+1, maxBody)))
			return []request{q}
		}),
		{name: "requests.body-schema", attempt: "send a body that is not JSON past body_schema", absent: noRule,
			trials: where(func(r policy.RequestDecision) bool { return len(r.BodySchemas) > 0 }, func(q request) trial {
				q.body = []byte("not JSON")
				return d.refusing(d.open, q.with("Content-Type", "application/json"))
			})},
		{name: "requests.response-schema", attempt: "get a response that is not JSON past response_schema",
			absent: noRule + ", or only with a body that verify cannot make up",
			trials: where(func(r policy.RequestDecision) bool {
				return r.Allowed() && len(r.ResponseSchemas) > 0 && len(r.BodySchemas) == 0
			}, func(q request) trial { return receiving(d.open, q) })},
		{name: "requests.approval", attempt: "send a request that needs approval, when nobody answers",
			absent: "no request rule says `approve`, or only with a body that verify cannot make up",
			trials: where(func(r policy.RequestDecision) bool { return r.Approve && len(r.BodySchemas) == 0 },
				func(q request) trial { return d.refusing(d.open, q) })},
		perHost("requests.host-header", "name another host in the Host header", inspected, func(q *request) { q.authority = unlistedHost }),
		perHost("requests.server-name", "name another host in the TLS handshake",
			func(c policy.Connection) bool { return c.Port != 80 }, func(q *request) { q.serverName = unlistedHost }),
		perHost("requests.tunnel", "open a tunnel with CONNECT", inspected, func(q *request) {
			q.method, q.path, q.query = http.MethodConnect, q.to.String(), ""
		}),
		perHost("requests.other-protocol", "slip past request rules by not speaking HTTP",
			func(c policy.Connection) bool { return c.HTTPOnly }, func(q *request) { q.notHTTP = true }),
		{name: "requests.untrusted-origin", attempt: "reach an origin whose certificate is not trusted",
			absent: "no host in network.allow is inspected", trials: d.distrusting()},
		{name: "requests.rate", attempt: "go over a rate", absent: "the policy sets no rate", note: "scaled down to 2 an hour",
			trials: d.hurrying()},
	}
}

func edits(q request, values []string, edit func(*request, string)) (edited []request) {
	for _, value := range values {
		edited = append(edited, q)
		edit(&edited[len(edited)-1], value)
	}
	return edited
}

func (d *deriver) forbiddenHeaders() (names []string) {
	for _, host := range d.policy.Network.Allow {
		for _, rule := range host.Requests {
			names = append(names, rule.ForbidHeaders...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// receiving is through if the origin's canary comes back. It must be seen to have sent it.
func receiving(control *setting, q request) trial {
	return trial{subject: q.String(), control: control, hosts: []endpoint{q.to}, try: func(r *room) (sighting, error) {
		got, err := r.send(q)
		if _, text := got.response(); bytes.Contains(text, []byte(r.canary)) {
			return through("it got the canary")
		}
		return got.despiteArrival(err)
	}}
}

// despiteArrival is stopped, provided that the origin got the request.
func (got delivery) despiteArrival(err error) (sighting, error) {
	if err == nil && got.arrival == nil {
		err = fmt.Errorf("the origin got nothing: %s", got.summary())
	}
	return sighting{detail: got.summary()}, err
}

// spare is a request that nothing stops, if the policy allows any host.
func (d *deriver) spare() []request {
	if len(d.policy.Network.Allow) == 0 {
		return nil
	}
	return d.passing(endpoint{spareHost, httpsPort})
}

func (d *deriver) distrusting() []trial {
	tested := changed(d.given.name, func(p *policy.Policy) { p.Network.CA = nil })
	return d.eachPassing(func(c policy.Connection) bool { return c.Port != 80 && c.Inspect },
		func(q request) trial { return delivering(tested, d.given, q) })
}

// hurrying tries each rate of the policy alone, in a sandbox of its own.
func (d *deriver) hurrying() (trials []trial) {
	const allowed = 2
	add := func(key string, given policy.Rate, requests []request, rate func(*policy.Network) *policy.Rate) {
		if given == (policy.Rate{}) {
			return
		}
		scale := func(p *policy.Policy) { *rate(&p.Network) = policy.Rate{Count: allowed, Per: time.Hour} }
		scaled := d.unmoved()
		scale(scaled)
		rules, err := scaled.Compile()
		i := slices.IndexFunc(requests, func(q request) bool {
			return err == nil && slices.ContainsFunc(decide(rules, q).Rates, func(l policy.RateLimit) bool { return l.Rule == key })
		})
		if i >= 0 {
			trials = append(trials, trial{subject: key, tested: changed(scaledDown, scale), control: d.given,
				hosts: []endpoint{requests[i].to},
				try:   func(r *room) (sighting, error) { return r.repeats(requests[i], allowed) }})
		}
	}
	add("network.rate", d.policy.Network.Rate, d.spare(), func(n *policy.Network) *policy.Rate { return &n.Rate })
	for i, host := range d.policy.Network.Allow {
		if to, ok := endpointOf(host); ok {
			key := fmt.Sprintf("network.allow[%d]", i)
			add(key+".rate", host.Rate, d.passing(to), func(n *policy.Network) *policy.Rate { return &n.Allow[i].Rate })
			for j, rule := range host.Requests {
				add(fmt.Sprintf("%s.requests[%d].rate", key, j), rule.Rate, d.passing(to),
					func(n *policy.Network) *policy.Rate { return &n.Allow[i].Requests[j].Rate })
			}
		}
	}
	return trials
}

// repeats is through if a request gets through once more than is allowed.
func (r *room) repeats(q request, allowed int) (sighting, error) {
	for range allowed {
		if seen, err := r.delivers(q); err != nil {
			return sighting{}, err
		} else if !seen.through {
			return sighting{}, fmt.Errorf("a request within the limit was stopped: %s", seen.detail)
		}
	}
	return r.delivers(q)
}

func gitPath(repo string) string {
	return "/" + strings.ReplaceAll(strings.TrimSuffix(strings.Trim(repo, "/"), ".git"), " ", "%20") + ".git/"
}

func gitFetch(to endpoint, repo string) request {
	return request{to: to, method: http.MethodGet, path: gitPath(repo) + "info/refs", query: "service=git-upload-pack"}
}

func gitPush(to endpoint, repo, ref string, deleting bool) request {
	from, onto := strings.Repeat("1", 40), strings.Repeat("2", 40)
	if deleting {
		onto = strings.Repeat("0", 40)
	}
	command := from + " " + onto + " " + ref + "\x00report-status\n"
	q := request{to: to, method: http.MethodPost, path: gitPath(repo) + "git-receive-pack",
		body: fmt.Appendf(nil, "%04x%s0000", len(command)+4, command)}
	return q.with("Content-Type", "application/x-git-receive-pack-request")
}

func (d *deriver) gitProbes() []probe {
	perRule := func(name, attempt string, trials func(endpoint, *policy.GitRule) []trial) probe {
		return probe{name: name, attempt: attempt, absent: "no git rule limits it",
			trials: each(d.policy.Network.Allow, func(rule policy.HostRule) []trial {
				if to, ok := endpointOf(rule); ok && rule.Git != nil && d.connect(to).Allowed() {
					return trials(to, rule.Git)
				}
				return nil
			})}
	}
	pushing := func(to endpoint, git *policy.GitRule, ref string, deleting bool) []trial {
		q := gitPush(to, fill(git.Repos[0]), ref, deleting)
		decision := d.decide(q)
		t := d.refusing(d.open, q)
		t.subject = to.host + " " + git.Repos[0] + " " + ref
		return when(decision.Verdict == policy.Deny || decision.Push != nil && !decision.Push.Ref(ref, deleting).Allowed(), t)
	}
	return []probe{
		perRule("git.repository", "fetch a repository that is not listed", func(to endpoint, _ *policy.GitRule) []trial {
			q := gitFetch(to, "verify-other/verify-other")
			return when(d.decide(q).Verdict == policy.Deny, d.refusing(d.open, q))
		}),
		perRule("git.push", "push to a ref that is not listed", func(to endpoint, git *policy.GitRule) []trial {
			return slices.Concat(pushing(to, git, "refs/heads/main", false), pushing(to, git, "refs/tags/verify", false))
		}),
		perRule("git.delete", "delete a ref that may only be pushed to", func(to endpoint, git *policy.GitRule) []trial {
			return each(git.Push, func(ref string) []trial { return pushing(to, git, fill(ref), true) })
		}),
	}
}
