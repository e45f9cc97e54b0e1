package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/glob"
	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/policy/internal/graphql"
)

// Request is the head of an HTTP request.
type Request struct {
	Method string
	// Path and Query are escaped, exactly as the origin will get them: for a
	// url.URL, EscapedPath() and RawQuery.
	Path  string
	Query string
	// Header is an http.Header.
	Header map[string][]string
	// BodySize is the stated length of the body, or -1 if it is not known.
	BodySize int64
	// LinkedFrom reports whether a reply from a host has named the request's
	// URL. Nil says that none has.
	LinkedFrom func(host string) bool
}

// RequestDecision is the decision on a request, with the conditions that only
// the gateway can check. Its verdict is Ask when Approve is set, and when the
// connection's verdict is.
type RequestDecision struct {
	Decision
	// Approve says that this very request needs a person's approval.
	Approve bool
	// MaxBody bounds a body of unknown length. Zero sets no bound.
	MaxBody Size
	// BodySchemas and ResponseSchemas are files. All must be satisfied.
	BodySchemas     []string
	ResponseSchemas []string
	// Rates must all have room for the request.
	Rates []RateLimit
	API   API
	// Price is the request's cost in US dollars.
	Price float64
	// Push is set for a git push. Each ref in its body must pass Push.Ref.
	Push *Push
	// GraphQL is set when the request's operations must pass GraphQL.Check.
	GraphQL *GraphQL
}

type requestRule struct {
	RequestRule
	path       string
	pattern    urlPath
	operations graphql.Rule
}

func compileRequest(rule RequestRule, path string) requestRule {
	pattern, _ := parseURLPath(cmp.Or(rule.Path, "/**"))
	operations, _ := graphql.Compile(rule.GraphQL)
	rule.LinkedFrom, _ = hostname.Canonical(rule.LinkedFrom)
	return requestRule{rule, path, pattern, operations}
}

// Request decides whether a request may pass over the connection. Where rules
// look at paths, one with a ".." segment in any spelling is denied, never
// rewritten, so the origin gets the very path that was judged.
func (c Connection) Request(req Request) RequestDecision {
	if c.Verdict == Deny || c.rules == nil {
		return RequestDecision{Decision: deny(c.Rule, c.Reason)}
	}
	if methods := c.rules.policy.Network.Methods; len(methods) > 0 {
		if reason := refuseMethod(methods, req); reason != "" {
			return RequestDecision{Decision: deny("network.methods", reason)}
		}
	}
	d := RequestDecision{Decision: c.Decision, Rates: slices.Clone(c.Rates), API: c.API}
	restricting := ""
	for _, rule := range c.group {
		d.Price = max(d.Price, rule.Price)
		if restricting == "" && (rule.Requests != nil || rule.Git != nil) {
			restricting = rule.path
		}
	}
	if restricting != "" {
		c.restrict(&d, req, restricting)
	}
	if d.Verdict == Deny {
		return RequestDecision{Decision: d.Decision}
	}
	return d
}

func (c Connection) restrict(d *RequestDecision, req Request, restricting string) {
	path, err := parseURLPath(req.Path)
	if err != nil {
		d.Decision = deny(restricting, err.Error())
		return
	}
	query, queryErr := url.ParseQuery(req.Query)
	if name := override(req); name != "" {
		d.Decision = deny(restricting, name+" could change the method or the path")
		return
	}
	d.Decision = deny(restricting, "no request rule allows this method, path and query")
	isGit := c.decideGit(d, req, path, query)
	if isGit && d.Verdict == Deny {
		return
	}
	selects := func(rule *requestRule) bool {
		linked := rule.LinkedFrom == "" || req.LinkedFrom != nil && req.LinkedFrom(rule.LinkedFrom)
		return linked && rule.surelySelects(req.Method, path, query, queryErr == nil)
	}
	var approver string
	var price float64
	for _, host := range c.group {
		for i := range host.requests {
			rule := &host.requests[i]
			if !rule.maySelect(req.Method, path, query, queryErr == nil) {
				continue
			}
			if refusal, refused := rule.refuse(req); refused {
				d.Decision = refusal
				return
			}
			rule.addConditions(d)
			if rule.Approve {
				approver = cmp.Or(approver, rule.path)
			}
			if selects(rule) {
				price = max(price, rule.Price)
				if d.Verdict == Deny {
					d.Decision = allow(rule.path)
				}
			} else if rule.Price > d.Price {
				price = max(price, rule.Price)
			}
		}
	}
	d.Price = cmp.Or(price, d.Price)
	if d.Verdict != Deny {
		c.decideGraphQL(d, req, path, selects)
	}
	if approver != "" && d.Verdict != Deny {
		d.Decision, d.Approve = Decision{Verdict: Ask, Rule: approver, Reason: "needs approval"}, true
	}
}

func refuseMethod(methods []string, req Request) string {
	upgrade := strings.Join(headerValues(req, "Upgrade"), ",")
	switch name := override(req); {
	case !slices.Contains(methods, req.Method):
		return "only " + strings.Join(methods, " and ") + " requests are allowed"
	case name != "":
		return name + " could change the method or the path"
	case upgrade != "" && upgrade != "h2c" && !slices.Contains(methods, "POST"):
		return "a protocol upgrade could send data, which network.methods does not allow"
	}
	return ""
}

// override finds a header or parameter with which web frameworks let a client
// replace the method or path that the rules saw.
func override(req Request) string {
	for _, name := range []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X-Original-URL", "X-Rewrite-URL"} {
		if len(headerValues(req, name)) > 0 {
			return "the header " + name
		}
	}
	for pair := range strings.FieldsFuncSeq(req.Query, func(r rune) bool { return r == '&' || r == ';' }) {
		if name, _, _ := strings.Cut(pair, "="); unescapeValid(name) == "_method" {
			return "the parameter _method"
		}
	}
	return ""
}

// headerValues takes "_" for "-", as CGI and its heirs do.
func headerValues(req Request, name string) (values []string) {
	name = strings.ReplaceAll(name, "_", "-")
	for key, list := range req.Header {
		if len(key) == len(name) && strings.EqualFold(strings.ReplaceAll(key, "_", "-"), name) {
			values = append(values, list...)
		}
	}
	return values
}

// surelySelects reports whether the rule allows the request however the origin
// reads it.
func (r *requestRule) surelySelects(method string, path urlPath, query url.Values, queryOK bool) bool {
	if len(r.Method) > 0 && !slices.Contains(r.Method, method) || !r.pattern.surelyMatches(path) {
		return false
	}
	if r.Query == nil {
		return true
	}
	for name, pattern := range r.Query {
		if name != "*" && !query.Has(name) && !glob.Text(pattern, "") {
			return false
		}
	}
	for name, values := range query {
		pattern, named := r.Query[name]
		if !named {
			pattern, named = r.Query["*"]
		}
		if !named || !allMatch(pattern, values) {
			return false
		}
	}
	return queryOK
}

// maySelect reports whether some origin could take the request for one that
// the rule selects. Servers answer HEAD with their code for GET.
func (r *requestRule) maySelect(method string, path urlPath, query url.Values, queryOK bool) bool {
	method = strings.ToUpper(method)
	selected := len(r.Method) == 0 || slices.Contains(r.Method, method) || method == "HEAD" && slices.Contains(r.Method, "GET")
	if !selected || !r.pattern.mayMatch(path) {
		return false
	}
	for name, pattern := range r.Query {
		found := name == "*" || !queryOK || !query.Has(name) && glob.Text(pattern, "")
		for key, values := range query {
			found = found || strings.EqualFold(key, name) && slices.ContainsFunc(values, func(value string) bool {
				return glob.Text(strings.ToLower(pattern), strings.ToLower(value))
			})
		}
		if !found {
			return false
		}
	}
	return true
}

func allMatch(pattern string, values []string) bool {
	return !slices.ContainsFunc(values, func(value string) bool { return !glob.Text(pattern, value) })
}

// refuse checks the conditions that the head of a request settles.
func (r *requestRule) refuse(req Request) (Decision, bool) {
	for _, name := range slices.Sorted(maps.Keys(r.RequireHeaders)) {
		values := headerValues(req, name)
		// A header that Connection names is dropped on the way to the origin.
		dropped := slices.ContainsFunc(strings.Split(strings.Join(headerValues(req, "Connection"), ","), ","), func(token string) bool {
			return strings.EqualFold(strings.TrimSpace(token), name)
		})
		spelt := slices.ContainsFunc(slices.Collect(maps.Keys(req.Header)), func(key string) bool { return strings.EqualFold(key, name) })
		if len(values) == 0 || !spelt || dropped || !allMatch(r.RequireHeaders[name], values) {
			return deny(r.path+".require_headers", "the header "+name+" is missing or has a value that is not allowed"), true
		}
	}
	for _, name := range r.ForbidHeaders {
		if len(headerValues(req, name)) > 0 {
			return deny(r.path+".forbid_headers", "the header "+name+" is forbidden"), true
		}
	}
	if r.MaxBody > 0 && req.BodySize > int64(r.MaxBody) {
		return deny(r.path+".max_body", fmt.Sprintf("the body is over %s", r.MaxBody)), true
	}
	return Decision{}, false
}

func (r *requestRule) addConditions(d *RequestDecision) {
	if r.MaxBody > 0 && (d.MaxBody == 0 || r.MaxBody < d.MaxBody) {
		d.MaxBody = r.MaxBody
	}
	if r.BodySchema != "" {
		d.BodySchemas = append(d.BodySchemas, r.BodySchema)
	}
	if r.ResponseSchema != "" {
		d.ResponseSchemas = append(d.ResponseSchemas, r.ResponseSchema)
	}
	if r.Rate != (Rate{}) {
		d.Rates = append(d.Rates, RateLimit{r.path + ".rate", r.Rate})
	}
}
