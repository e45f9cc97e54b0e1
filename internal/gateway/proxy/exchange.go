package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/budget"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/quota"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// exchange is one request and its response.
type exchange struct {
	*client
	w   http.ResponseWriter
	in  *http.Request
	out *http.Request // what the origin will get
	// path is escaped as the client spelt it.
	path     string
	body     *requestBody
	decision policy.RequestDecision
	call     *budget.Call
	signing  *secrets.Signing // nil unless the request is to be signed for AWS
	stored   secrets.Stored   // or nil
	event    audit.Event
	// learn, if set, is given the reply's body before the client is.
	learn func(reply []byte)
	// address is the string form of where the request went.
	address atomic.Value
	// ownInMemory is this exchange's part of Proxy.inMemory.
	ownInMemory int64
	// bound says that the host has a secret, which its responses must not show.
	bound bool
	// answered says that the client has been sent a status.
	answered bool
}

// denial is the policy's refusal of a request or a response.
type denial struct {
	status int
	rule   string
	// reason is for the record, and for the workload unless sentence is set.
	reason   string
	sentence string
	wait     time.Duration
	// reply, if set, is sent instead of a sentence.
	reply     []byte
	replyType string
}

func (d *denial) Error() string { return d.reason }

func deny(rule, reason string) *denial {
	return &denial{status: http.StatusForbidden, rule: rule, reason: reason}
}

func (c *client) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.unparsed.Store(false)
	c.running.RLock()
	defer c.running.RUnlock()
	if c.closed {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(r.Header, c.Headers(c.route.Host))
	x := c.newExchange(w, r)
	started := time.Now()
	err := x.run()
	x.call.Done()
	c.inMemory.Add(-x.ownInMemory)
	broken := err != nil && x.answered
	if err != nil {
		x.fail(err)
	}
	// A body that was only read to be checked or shown has gone nowhere.
	if x.address.Load() != nil {
		x.event.Sent += x.body.sent.Load()
	}
	x.event.Millis = time.Since(started).Milliseconds()
	c.Events.Record(x.event)
	x.finishBody(broken)
	if broken {
		// The client must not take part of a response for all of it.
		panic(http.ErrAbortHandler)
	}
}

func (c *client) newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	// RawPath is set whenever the client's spelling is not the usual one.
	x := &exchange{client: c, w: w, in: r, path: cmp.Or(r.URL.RawPath, r.URL.EscapedPath(), "/")}
	x.stored = c.Stored()
	x.bound = (c.Secrets.Bound(c.route.Host, c.route.Port) || secrets.HasStored(x.stored, c.route.Host)) && !fault.Off("echo-scrubbing")
	x.body = &requestBody{source: r.Body, upload: c.Upload}
	x.body.ended.Store(r.ContentLength == 0)

	scheme, usualPort := "http", ":80"
	if c.secure {
		scheme, usualPort = "https", ":443"
	}
	hostPort := upstream.HostPort(c.route)
	authority := strings.TrimSuffix(hostPort, usualPort)
	x.out = (&http.Request{
		Method: r.Method,
		URL: &url.URL{
			Scheme: scheme, Host: hostPort, Path: cmp.Or(r.URL.Path, "/"), RawPath: escapeStrays(x.path),
			RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery,
		},
		Host:          authority,
		Header:        endToEnd(r.Header),
		Body:          http.NoBody,
		ContentLength: r.ContentLength,
	}).WithContext(r.Context())
	// A signature may cover the port, and a server on loopback builds its links from the name.
	if r.Host == hostPort || x.namesLocalhost() && c.route.Address.IsLoopback() {
		x.out.Host = r.Host
	}
	if r.ContentLength != 0 {
		x.out.Body = x.body
	}
	if hasToken(r.Header, "Te", "trailers") {
		x.out.Header.Set("Te", "trailers")
	}
	if asksForWebSocket(r) {
		x.out.Header.Set("Connection", "Upgrade")
		x.out.Header.Set("Upgrade", "websocket")
	}

	target := scheme + "://" + authority + x.path
	if r.URL.RawQuery != "" {
		target += "?" + r.URL.RawQuery
	}
	x.event = audit.Event{Kind: audit.HTTPRequest, Verdict: audit.Allowed, Target: target, Method: r.Method, Protocol: r.Proto}
	return x
}

// run takes the request through every check and, if it passes, to the origin.
// Nothing is dialled or looked up before the last check.
func (x *exchange) run() error {
	defer x.requests.Add(-1)
	if x.requests.Add(1) > maxRequests {
		return busy(fmt.Sprintf("the sandbox has %d requests under way already", maxRequests))
	}
	// A decoy raises its alert even in a request that the rules refuse.
	decoy := x.Secrets.Decoys(x.out, x.route.Host)
	if err := x.judgeHead(); err != nil {
		return err
	}
	if decoy != nil {
		return deny(decoyRule, decoy.Error())
	}
	if x.in.ContentLength != 0 {
		x.out.Body = decoyWatch{x.out.Body, x.body}
	}
	for _, step := range []func() error{x.judgeBody, x.judgeGraphQL, x.judgePush, x.charge, x.judgeSigned, x.ask, x.admit, x.swap, x.sign} {
		if err := step(); err != nil {
			return err
		}
	}
	if answered, err := x.issueToken(); answered || err != nil {
		return err
	}
	x.expectLFSLinks()
	return x.forward()
}

func busy(reason string) *denial {
	return &denial{status: http.StatusServiceUnavailable, rule: policy.DefaultRule, reason: reason, wait: time.Second}
}

// namesLocalhost reports whether the request is for a port of localhost that leads to the host.
func (x *exchange) namesLocalhost() bool {
	host, port, _ := splitAuthority(x.in.Host)
	return x.route.Localhost && port == x.route.Port && (host == "localhost" || host == "127.0.0.1" || host == "::1")
}

func (x *exchange) judgeHead() error {
	r := x.in
	host, port, ok := splitAuthority(r.Host)
	rightHost := ok && host == x.route.Host && (port == 0 || port == x.route.Port) || x.namesLocalhost()
	switch {
	case r.Method == http.MethodConnect:
		return deny(policy.DefaultRule, "CONNECT would open a tunnel past the rules")
	case r.Host != "" && !rightHost && !fault.Off("host-header"):
		return deny(policy.DefaultRule, fmt.Sprintf("the Host header %.255q is not the host connected to", r.Host))
	case r.URL.Opaque != "" || x.path[0] != '/' || strings.ContainsFunc(r.RequestURI, func(c rune) bool { return c <= ' ' }):
		// HTTP/2 can carry what would split a request line of HTTP/1.
		return deny(policy.DefaultRule, "the request's target is not a path")
	}
	x.decision = x.route.Request(policy.Request{
		Method: r.Method, Path: x.path, Query: r.URL.RawQuery, Header: r.Header, BodySize: r.ContentLength, LinkedFrom: x.linkedFrom,
	})
	d := &x.decision
	x.event.Rule = d.Rule
	if d.Verdict == policy.Deny {
		return deny(d.Rule, d.Reason)
	}
	if asksForWebSocket(r) && (d.MaxBody > 0 || d.GraphQL != nil || len(d.BodySchemas)+len(d.ResponseSchemas) > 0) {
		return deny(d.Rule, "the rule's conditions on bodies cannot be applied to a WebSocket")
	}
	x.body.limit, x.body.rule = d.MaxBody, d.Rule
	return x.Upload.Fits(max(r.ContentLength, 0))
}

// charge counts the request against the rates, and its head as uploaded.
func (x *exchange) charge() error {
	if exceeded := x.Rates.Take(x.decision.Rates, x.Now()); exceeded != nil {
		return &denial{status: http.StatusTooManyRequests, rule: exceeded.Rule, reason: exceeded.Reason(), wait: exceeded.Wait}
	}
	size := len(x.in.Method) + len(x.event.Target)
	for name, values := range x.out.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return x.Upload.Take(int64(size))
}

func (x *exchange) ask() error {
	if x.decision.Verdict != policy.Ask {
		return nil
	}
	// For an unlisted host the question is the host, so an answer for the run
	// covers all of it, and a request that cannot be shown is asked as a connection.
	request := approval.ForHost(upstream.HostPort(x.route))
	if x.decision.Approve || !asksForWebSocket(x.in) && x.in.ContentLength <= approval.MaxBody && !isGRPC(x.in.Header) {
		shown, err := approval.ForHTTP(x.out, x.event.Target, x.decision.Rule)
		if err != nil {
			return x.refusedBy(x.decision.Rule, err)
		}
		if !x.decision.Approve {
			shown.Scope = request.Scope
		}
		request = shown
	}
	return x.refusedBy(x.decision.Rule, x.Approver.Ask(x.in.Context(), request))
}

func (x *exchange) admit() (err error) {
	x.call, err = x.Budget.Admit(x.out, budget.Target{Host: x.route.Host, API: string(x.decision.API), USD: x.decision.Price})
	if refusal, ok := errors.AsType[*budget.Refusal](err); ok {
		return &denial{status: refusal.Status, rule: "budget", reason: refusal.Reason}
	}
	return err
}

// swap comes after every check, so that none sees a real value. A secure request
// is sent only to an origin whose certificate has been verified.
func (x *exchange) swap() error {
	if err := x.Secrets.Swap(x.out, x.route.Host, x.route.Port, x.secure); err != nil {
		return x.refusedBy("secrets", err)
	}
	return x.refusedBy("secrets", x.Secrets.SwapStored(x.out, x.stored, x.route.Host, x.secure))
}

// refusedBy makes err a denial by rule, unless it comes from a check on the body.
func (x *exchange) refusedBy(rule string, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(x.body.refusal(), error(deny(rule, err.Error())))
}

// fail records err, and tells the client if it is not too late.
func (x *exchange) fail(err error) {
	err = cmp.Or(x.body.refusal(), err)
	d := asDenial(err)
	var sentence string
	if d != nil {
		x.event.Verdict, x.event.Rule, x.event.Reason = audit.Blocked, d.rule, x.Secrets.Scrubber().String(d.reason)
		sentence = fmt.Sprintf("Glassroom refused %s %.200s: %s (%s).", x.in.Method, x.event.Target, cmp.Or(d.sentence, d.reason), d.rule)
		if x.Hint != nil && d.status == http.StatusForbidden {
			sentence = strings.TrimSpace(sentence + " " + x.Hint(d.rule, upstream.HostPort(x.route)))
		}
	} else {
		d = &denial{status: http.StatusBadGateway}
		x.event.Outcome, x.event.Reason = audit.Failed, x.Secrets.Scrubber().String(err.Error())
		sentence = fmt.Sprintf("Glassroom allows %s but could not reach it: %s.", x.route.Host, upstream.Explain(err))
		if errors.Is(err, context.Canceled) {
			x.event.Reason = "the client left"
		}
	}
	if x.answered {
		return
	}
	if d.reply == nil && x.decision.GraphQL == nil {
		d.reply, d.replyType = x.awsError(d.status, sentence)
	}
	if d.reply == nil && x.decision.GraphQL != nil {
		d.reply, d.replyType = graphQLError(x.Secrets.Scrubber().String(sentence)), "application/json"
	} else if d.reply == nil {
		d.reply, d.replyType = []byte(x.Secrets.Scrubber().String(sentence)+"\n"), "text/plain; charset=utf-8"
	}
	h := x.w.Header()
	clear(h)
	h.Set("Content-Type", d.replyType)
	h.Set("Content-Length", strconv.Itoa(len(d.reply)))
	if d.wait > 0 {
		h.Set("Retry-After", strconv.Itoa(int(math.Ceil(d.wait.Seconds()))))
	}
	x.event.Status = d.status
	x.writeHeader(d.status)
	_, _ = x.w.Write(d.reply)
}

func asDenial(err error) *denial {
	if d, ok := errors.AsType[*denial](err); ok {
		return d
	}
	if over, ok := errors.AsType[*quota.UploadError](err); ok {
		return deny(quota.UploadRule, over.Error())
	}
	if flagged, ok := errors.AsType[*scrub.Flagged](err); ok {
		return deny("guard.screen_input", flagged.Error())
	}
	if refused, ok := errors.AsType[*upstream.AddressError](err); ok {
		d := deny(refused.Decision.Rule, refused.Decision.Reason)
		d.sentence = refused.Error()
		return d
	}
	return nil
}

// escapeStrays escapes what may not stand in a path, and keeps other escapes.
func escapeStrays(path string) string {
	var out strings.Builder
	for _, c := range []byte(path) {
		if c <= ' ' || c >= 0x7f || strings.IndexByte("\"#<>?\\^`{|}", c) >= 0 {
			fmt.Fprintf(&out, "%%%02X", c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}
