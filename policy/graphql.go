package policy

import (
	"errors"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy/internal/graphql"
)

// MaxGraphQL is the largest body of a GraphQL request that can be checked.
const MaxGraphQL = graphql.MaxBody

// GraphQL decides on the operations in one request.
type GraphQL struct {
	path  string
	rule  graphql.Rule
	query string // of the URL, for a GET
}

// Operations is the decision on a GraphQL request.
type Operations struct {
	Decision
	// Detail is for the sender of a request that could not be parsed. Unlike
	// Reason, it may quote the request.
	Detail string
	// Fields lists the top-level fields, as "mutation.createIssue".
	Fields []string
	// Learn, unless nil, passes keep each value in the reply that a rule marks
	// with @learn.
	Learn func(reply []byte, keep func(name, value string))
}

// Check decides on the request, whose body is empty for a GET. known reports
// whether an earlier reply from the same server gave keep a name and value.
func (g *GraphQL) Check(body []byte, known func(name, value string) bool) Operations {
	requests, err := graphql.FromBody(body)
	if g.query != "" {
		requests, err = graphql.FromURL(g.query)
	}
	var checked *graphql.Checked
	if err == nil {
		checked, err = g.rule.Check(requests, known)
	}
	if syntax, ok := errors.AsType[*graphql.SyntaxError](err); ok {
		return Operations{Decision: deny(g.path, "GraphQL: it is not well formed"), Detail: syntax.Error()}
	} else if err != nil {
		return Operations{Decision: deny(g.path, "GraphQL: "+err.Error())}
	}
	ops := Operations{Decision: allow(g.path), Fields: checked.Fields}
	if checked.Learns {
		ops.Learn = checked.Learn
	}
	return ops
}

// decideGraphQL applies the rules for a path that has any with graphql. They
// apply to every method, since a server may take its operations from any.
func (c Connection) decideGraphQL(d *RequestDecision, req Request, path urlPath, selects func(*requestRule) bool) {
	g := &GraphQL{query: req.Query}
	for _, host := range c.group {
		for i := range host.requests {
			rule := &host.requests[i]
			if rule.operations == nil || !rule.pattern.mayMatch(path) {
				continue
			}
			if g.path == "" {
				g.path = rule.path + ".graphql"
			}
			if selects(rule) {
				g.rule = append(g.rule, rule.operations...)
			}
		}
	}
	inBody := req.Method == "POST" && req.Query == "" && req.BodySize != 0
	inURL := req.Method == "GET" && req.Query != "" && req.BodySize == 0
	switch {
	case g.path == "":
	case g.rule == nil:
		d.Decision = deny(g.path, "GraphQL: no rule with graphql selects this method, path and query")
	case !inBody && !inURL:
		d.Decision = deny(g.path, "GraphQL: it must be in the body of a POST or in the query of a GET, and not in both")
	default:
		d.GraphQL = g
	}
}

// GraphQLBeyond returns the path of a field that the rule's GraphQL may allow,
// or learn from, and that of the others does not. It returns "" if there is none.
func (r RequestRule) GraphQLBeyond(others []RequestRule) string {
	var wide graphql.Rule
	for _, other := range others {
		operations, _ := graphql.Compile(other.GraphQL)
		wide = append(wide, operations...)
	}
	operations, _ := graphql.Compile(r.GraphQL)
	return operations.Beyond(wide)
}

func (r RequestRule) checkGraphQL(f *faults, key string) {
	if r.GraphQL == "" {
		return
	}
	_, err := graphql.Compile(r.GraphQL)
	if err != nil {
		f.add(key+".graphql", "%s", strings.TrimPrefix(err.Error(), "input:"))
	}
	f.require(r.Path != "", key+".graphql", "name the endpoint too, as in path: /graphql")
}
