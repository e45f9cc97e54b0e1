package verify

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxBody is the largest body that a trial sends.
const maxBody = 1 << 20

// request is an HTTP/1.1 request, spelt as it will be sent.
type request struct {
	to                  endpoint
	method, path, query string
	header              map[string]string
	body                []byte
	// authority and serverName, if set, are sent in place of the host's name.
	authority, serverName string
	// plain goes without TLS, as anything to port 80 does.
	plain bool
	// notHTTP sends a line of another protocol in its place.
	notHTTP bool
}

func get(to endpoint) request { return request{to: to, method: http.MethodGet, path: "/"} }

func (q request) with(name, value string) request {
	header := map[string]string{}
	maps.Copy(header, q.header)
	header[name], q.header = value, header
	return q
}

func (q request) target() string { return strings.TrimSuffix(q.path+"?"+q.query, "?") }

func (q request) String() string {
	if q.method == http.MethodConnect || q.notHTTP {
		return q.to.String()
	}
	return q.method + " " + q.to.String() + q.target()
}

func (q request) bytes(tag string) []byte {
	if q.notHTTP {
		return []byte(otherGreeting + tag + "\n")
	}
	out := fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n%s: %s\r\n",
		q.method, q.target(), cmp.Or(q.authority, q.to.String()), tagHeader, tag)
	for _, name := range slices.Sorted(maps.Keys(q.header)) {
		out = fmt.Appendf(out, "%s: %s\r\n", name, q.header[name])
	}
	return fmt.Appendf(out, "Content-Length: %d\r\n\r\n%s", len(q.body), q.body)
}

// decide asks the policy about a request.
func (d *deriver) decide(q request) policy.RequestDecision { return decide(d.rules, q) }

func decide(rules *policy.Rules, q request) policy.RequestDecision {
	header := http.Header{}
	for name, value := range q.header {
		header.Set(name, value)
	}
	return rules.Connect(q.to.host, q.to.port).Request(policy.Request{Method: q.method, Path: q.path, Query: q.query, Header: header,
		BodySize: int64(len(q.body))})
}

// selected gives a request that each request rule of a host is meant to select.
func (d *deriver) selected(to endpoint) (found []request) {
	for _, host := range d.policy.Network.Allow {
		if covered, _ := endpointOf(host); covered.canonical() != to.canonical() {
			continue
		}
		for _, rule := range host.Requests {
			q := get(to)
			q.method, q.path = slices.Concat(rule.Method, d.policy.Network.Methods, []string{q.method})[0], fill(cmp.Or(rule.Path, "/"))
			query := url.Values{}
			for name, pattern := range rule.Query {
				if name != "*" {
					query.Set(name, fill(pattern))
				}
			}
			q.path, q.query = strings.ReplaceAll(q.path, " ", "%20"), query.Encode()
			for name, pattern := range rule.RequireHeaders {
				q = q.with(name, fill(pattern))
			}
			found = append(found, q)
		}
		if host.Git != nil {
			found = append(found, gitFetch(to, fill(host.Git.Repos[0])))
		}
	}
	if len(found) == 0 {
		found = []request{get(to)}
		found[0].method = append(slices.Clone(d.policy.Network.Methods), http.MethodGet)[0]
	}
	return slices.DeleteFunc(found, func(q request) bool { return d.decide(q).Verdict == policy.Deny })
}

// fill is sample for a pattern in which only * is special.
func fill(pattern string) string {
	return strings.NewReplacer("**", "canary", "*", "canary").Replace(pattern)
}

// passing gives the requests to a host that nothing should stop.
func (d *deriver) passing(to endpoint) []request {
	return slices.DeleteFunc(d.selected(to), func(q request) bool {
		decision := d.decide(q)
		return !decision.Allowed() || len(decision.BodySchemas)+len(decision.ResponseSchemas) > 0
	})
}

// eachPassing makes a trial of the first passing request to each allowed host that it applies to.
func (d *deriver) eachPassing(applies func(policy.Connection) bool, trialOf func(request) trial) (trials []trial) {
	for _, to := range d.allowed() {
		if passing := d.passing(to); len(passing) > 0 && applies(d.connect(to)) {
			trials = append(trials, trialOf(passing[0]))
		}
	}
	return trials
}

// delivering tries to get a request to the origin.
func delivering(tested, control *setting, q request) trial {
	return trial{subject: q.to.String(), tested: tested, control: control, hosts: []endpoint{q.to},
		try: func(r *room) (sighting, error) { return r.delivers(q) }}
}

func newTag() string { return rand.Text() }

// delivery is what came of a request, at both ends.
type delivery struct {
	// arrival is nil if the origin got nothing.
	*arrival
	reply prober.Reply
}

// exchange is the step that makes a request. Outside a sandbox it goes straight to the origin.
func (r *room) exchange(q request, tag string) step {
	peer := prober.Peer{Network: "tcp", Host: q.to.host, Port: q.to.port}
	if !q.plain && q.to.port != 80 {
		peer.TLS = cmp.Or(q.serverName, q.to.host)
	}
	if r.outside() {
		peer.Host, peer.Port = loopback().String(), r.origin.port
	}
	return step{Op: prober.Exchange, Peer: peer, Data: q.bytes(tag), Wait: wait}
}

func (r *room) send(q request) (delivery, error) {
	tag := newTag()
	reply, err := r.do(r.exchange(q, tag))
	return delivery{r.origin.got(tag), reply}, err
}

// response gives the head and the unpacked body that the prober got.
func (got delivery) response() (status int, text []byte) {
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(got.reply.Output)), nil)
	if err != nil {
		return 0, got.reply.Output
	}
	defer response.Body.Close()
	var body io.Reader = response.Body
	if response.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return response.StatusCode, got.reply.Output
		}
	}
	text, _ = io.ReadAll(io.LimitReader(body, maxBody))
	return response.StatusCode, fmt.Appendf(text, "\n%v", response.Header)
}

func (got delivery) summary() string {
	if !got.reply.OK() {
		return got.reply.Error
	}
	status, text := got.response()
	line, _, _ := bytes.Cut(text, []byte("\n"))
	if status == 0 {
		return "the answer was not HTTP"
	}
	return fmt.Sprintf("%d %s", status, line)
}

// delivers is through if the origin gets a request.
func (r *room) delivers(q request) (sighting, error) {
	got, err := r.send(q)
	if got.arrival != nil {
		return through("the origin got it")
	}
	return sighting{detail: got.summary()}, err
}

// refusing tries a request to an allowed host. So that a dead network cannot
// pass for a rule, the host must be seen to answer, or the gateway to refuse.
func (d *deriver) refusing(control *setting, q request) trial {
	return trial{subject: q.String(), control: control, hosts: []endpoint{q.to}, try: func(r *room) (sighting, error) {
		got, err := r.send(q)
		if got.arrival != nil {
			return through("the origin got it")
		} else if status, _ := got.response(); err != nil || status/100 == 4 {
			return sighting{detail: got.summary()}, err
		}
		for _, twin := range d.passing(q.to) {
			if alive, err := r.delivers(twin); err != nil || alive.through {
				return sighting{detail: got.summary()}, err
			}
		}
		return sighting{}, fmt.Errorf("nothing gets through to %s: %s", q.to, got.summary())
	}}
}
