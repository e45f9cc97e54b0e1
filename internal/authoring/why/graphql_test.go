package why

import (
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// A bare rule for the path would look like a fix, and change nothing.
func TestGraphQLDenialPointsAtTheDocument(t *testing.T) {
	const rule = "network.allow[0].requests[0].graphql"
	r := explain(t, audit.Event{
		Kind: audit.HTTPRequest, Method: "POST", Target: "https://eu.api.test/graphql",
		Rule: rule, Reason: "GraphQL: the field mutation.wipe is not allowed",
	})
	if r.Policy != "" || !strings.Contains(r.Advice, "Add the field to "+rule) || !strings.Contains(r.Warning, "TOKEN") {
		t.Errorf("got %+v", r)
	}
}
