package policy_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

const shopPolicy = `version: 1
network:
  allow:
    - host: shop.test
      requests:
        - path: /**
        - method: [GET, POST]
          path: /graphql
          graphql: |
            query {
              shop(name: "mine") { _ id @learn(as: "shop") items { ...Item } }
              shop(name: "other") { id name }
              find(tag: ["a", "b-*"], first: "*") { __ }
            }
            mutation { rename(input: {shop: $shop, to: "*"}) { ok } }
            fragment Item on Item { price }
`

func shop(t testing.TB) policy.Connection {
	p, err := policy.Parse([]byte(shopPolicy), policy.ParseOptions{})
	if err != nil {
		t.Fatal(err)
	}
	rules, err := p.Compile()
	if err != nil {
		t.Fatal(err)
	}
	return rules.Connect("shop.test", 443)
}

func post(c policy.Connection, body string) policy.Operations {
	d := c.Request(policy.Request{Method: "POST", Path: "/graphql", BodySize: -1})
	return d.GraphQL.Check([]byte(body), func(name, value string) bool { return name == "shop" && value == "S1" })
}

// asJSON makes a body of "DOCUMENT" or "DOCUMENT | VARIABLES". "=" marks one that is JSON already.
func asJSON(text string) string {
	if body, ok := strings.CutPrefix(text, "="); ok {
		return body
	}
	document, variables, _ := strings.Cut(text+" | null", " | ")
	variables, _, _ = strings.Cut(variables, " | ")
	quoted, _ := json.Marshal(document)
	return fmt.Sprintf(`{"query": %s, "variables": %s}`, quoted, variables)
}

func fragmentBomb() string {
	text := `{shop(name: "mine") {...F0}} fragment F30 on S {id}`
	for i := range 30 {
		text += fmt.Sprintf(" fragment F%d on S {...F%d ...F%[2]d}", i, i+1)
	}
	return text
}

// operations maps requests to a part of the reason for refusing them, or to "".
var operations = map[string]string{
	`{shop(name: "mine") {id name items(first: 3) {price __typename}}}`:                  "",
	`{a: shop(name: "mine") {...F}} fragment F on Shop {... on Shop {x: id}}`:            "",
	`{shop(name: "\u006dine") {id @skip(if: true)}}`:                                     "",
	`query($n: String = "mine") {shop(name: $n) {id}}`:                                   "",
	`query($n: String = "theirs") {shop(name: $n) {id}} | {"n": "mine"}`:                 "",
	`{find(tag: ["a", "b-1"]) {a {b {c}}}}`:                                              "",
	`mutation($i: I!) {rename(input: $i) {ok}} | {"i": {"shop": "S1", "to": "x"}}`:       "",
	`mutation($s: ID) {rename(input: {shop: $s}) {ok}} | {"s": "S1"}`:                    "",
	`=[{"query": "{shop(name: \"mine\") {id}}"}, {"query": "{__typename}"}]`:             "",
	`{shop(name: "theirs") {id}}`:                                                        "query.shop is not allowed with these arguments",
	`{shop {id}}`:                                                                        "these arguments",
	`{shop(name: "mine", all: true) {id}}`:                                               "these arguments",
	`{shop(name: "mine", name: "theirs") {id}}`:                                          "these arguments",
	`{shop(name: $undefined) {id}}`:                                                      "these arguments",
	`{find(tag: ["a", "c"]) {id}}`:                                                       "these arguments",
	`{find(tag: []) {id}}`:                                                               "these arguments",
	`{shop(name: "other") {items {price}}}`:                                              "query.shop.items is not allowed",
	`{shop(name: "mine") {owner {id}}}`:                                                  "query.shop.owner is not allowed",
	`{shop: users {id}}`:                                                                 "query.users is",
	`{...F @skip(if: true)} fragment F on Query {users {id}}`:                            "query.users is",
	`{...F} fragment F on Query {__typename} fragment F on Query {users {id}}`:           "two fragments",
	`{...F} fragment F on Query {...F}`:                                                  "includes itself",
	`{...F}`:                                                                             "not defined",
	`query($n: String = "theirs") {shop(name: $n) {id}}`:                                 "these arguments",
	`query($n: String = "mine") {shop(name: $n) {id}} | {"n": "theirs"}`:                 "these arguments",
	`query($n: String = "mine") {shop(name: $n) {id}} | {"n": null}`:                     "these arguments",
	`query($n: String = "mine", $n: String = "x") {shop(name: $n) {id}}`:                 "defined twice",
	`query($n: String) {shop(name: $n) {id}} | {"n": "mine", "\u006e": "theirs"}`:        "not well formed",
	`query($n: String = "mine") {shop(name: $n) {id}} | "{\"n\": \"theirs\"}"`:           "not a JSON object",
	`query A {__typename} mutation B {wipe}`:                                             "mutation.wipe is",
	`subscription {shop(name: "mine") {id}}`:                                             "subscription.shop is",
	`mutation {rename(input: {shop: "S2"}) {ok}}`:                                        "these arguments",
	`mutation {rename(input: {shop: "S1", owner: null}) {ok}}`:                           "these arguments",
	`mutation($i: I!) {rename(input: $i) {ok}} | {"i": "{\"shop\": \"S2\"}"}`:            "these arguments",
	`{shop(name: "mine") @export(as: "x") {id}}`:                                         "@export",
	`{shop(name: """mine""") {id}}`:                                                      "block string",
	"{__typename #\rusers {id}\n}":                                                       "control character",
	`=[{"query": "{__typename}"}, {"query": "mutation {wipe}"}]`:                         "mutation.wipe is",
	`={"query": "{__typename}", "query": "mutation {wipe}"}`:                             "not well formed",
	`={"query": "{__typename}", "Query": "mutation {wipe}"}`:                             "only variables",
	`={"query": "{__typename}"} {"query": "mutation {wipe}"}`:                            "not well formed",
	`={"query": "{__typename}", "extensions": {"persistedQuery": {"sha256Hash": "ab"}}}`: "persisted",
	`={"operationName": "Wipe"}`:                                                         "persisted",
	`=[]`:                                                                                "a batch",
	`{shop(name: "hunter2" "hunter2")}`:                                                  "not well formed",
	fragmentBomb():                                                                       "parts",
}

func TestGraphQLOperations(t *testing.T) {
	c := shop(t)
	for text, reason := range operations {
		got := post(c, asJSON(text))
		if got.Allowed() != (reason == "") || !strings.Contains(got.Reason, reason) || strings.Contains(got.Reason, "hunter2") {
			t.Errorf("%.200s: got %+v, want %q", text, got.Decision, reason)
		}
	}
	for _, text := range []string{
		"{" + strings.Repeat("__typename ", 30_000) + "}",
		"{__typename}" + strings.Repeat(" ", policy.MaxGraphQL),
		`{__typename} | {"a":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + "}",
	} {
		if post(c, asJSON(text)).Allowed() {
			t.Errorf("%.40s is past a limit, and passed", text)
		}
	}
}

func TestGraphQLHoldsBesideAWiderRule(t *testing.T) {
	c := shop(t)
	query := func(text string) string { return "query=" + url.QueryEscape(text) }
	for _, test := range []struct {
		policy.Request
		passes bool
	}{
		{policy.Request{Method: "GET", Path: "/graphql", Query: query("{__typename}")}, true},
		{policy.Request{Method: "GET", Path: "/other", Query: query("{users}")}, true},
		{policy.Request{Method: "GET", Path: "/graphql", Query: query("{users}")}, false},
		{policy.Request{Method: "GET", Path: "/graphql", Query: query(`mutation {rename(input: {shop: "S1"}) {ok}}`)}, false},
		{policy.Request{Method: "GET", Path: "/graphql", Query: query("{__typename}") + "&" + query("{users}")}, false},
		{policy.Request{Method: "GET", Path: "/graphql", Query: query("{__typename}"), BodySize: 9}, false},
		{policy.Request{Method: "POST", Path: "/graphql", Query: query("{__typename}"), BodySize: 9}, false},
		{policy.Request{Method: "PUT", Path: "/graphql", BodySize: 9}, false},
		{policy.Request{Method: "GET", Path: "//GraphQL/", Query: query("{__typename}")}, false},
	} {
		d := c.Request(test.Request)
		passes := d.Allowed() && (d.GraphQL == nil || d.GraphQL.Check(nil, func(_, _ string) bool { return true }).Allowed())
		if passes != test.passes {
			t.Errorf("%+v: got %v", test, d.Decision)
		}
	}
}

func TestGraphQLLearnsOnlyWhatTheMarkedFieldSaid(t *testing.T) {
	c := shop(t)
	for text, want := range map[string][]string{
		`{s: shop(name: "mine") {x: id}}`:                                              {"shop=X"},
		`{s: shop(name: "mine") {id x: name}}`:                                         {"shop=ID"},
		`{s: shop(name: "mine") {id: name}}`:                                           nil,
		`{s: shop(name: "other") {id}}`:                                                nil,
		`{s: shop(name: "mine") {id @skip(if: true) id: name}}`:                        nil,
		`{s: shop(name: "mine") @skip(if: true) {id} s: shop(name: "other") {id}}`:     nil,
		`{s: shop(name: "mine") @skip(if: true) {id} s: find(tag: "a")}`:               nil,
		`query A {s: shop(name: "other") {id}} query B {s: shop(name: "mine") {id}}`:   nil,
		`=[{"query": "{s: shop(name: \"mine\") {id}}"}, {"query": "{s: __typename}"}]`: nil,
	} {
		var got []string
		ops := post(c, asJSON(text))
		if ops.Learn != nil {
			reply := `{"errors": [{"s": {"id": "E"}}], "data": {"s": {"id": "ID", "x": "X"}}}`
			ops.Learn([]byte(reply), func(name, value string) { got = append(got, name+"="+value) })
		}
		if !ops.Allowed() || !slices.Equal(got, want) {
			t.Errorf("%s: %v, learned %q, want %q", text, ops.Decision, got, want)
		}
	}
}

func TestGraphQLRuleFaults(t *testing.T) {
	for rule, want := range map[string]string{
		`path: /g, graphql: ""`:                              "graphql",
		`path: /g, graphql: `:                                "is empty",
		`path: /g, graphql: "{a"`:                            "Expected Name",
		`path: /g, graphql: "{a: b}"`:                        "alias",
		`path: /g, graphql: "{a(id: $x)}"`:                   "could never match",
		`path: /g, graphql: "{a @lean}"`:                     "@learn",
		`path: /g, graphql: "{...A} fragment A on Q {...A}"`: "includes itself",
		`graphql: "{a}"`:                                     "name the endpoint",
		`linked_from: "*.test"`:                              "one host",
	} {
		p, err := policy.Parse([]byte("version: 1\nnetwork: {allow: {host: a.test, requests: {"+rule+"}}}"), policy.ParseOptions{})
		if err == nil {
			err = p.Validate()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rule, err, want)
		}
	}
}

func FuzzGraphQL(f *testing.F) {
	for text := range operations {
		f.Add(asJSON(text), `{"data": {"shop": {"id": "S1"}}}`)
	}
	c := shop(f)
	f.Fuzz(func(t *testing.T, body, reply string) {
		ops := post(c, body)
		for _, field := range ops.Fields {
			if !slices.Contains([]string{"query.shop", "query.find", "mutation.rename"}, field) && !strings.HasSuffix(field, ".__typename") {
				t.Errorf("%s passed", field)
			}
			if field == "mutation.rename" && !strings.Contains(body, "S1") && !strings.Contains(body, `\u`) {
				t.Error("a mutation passed without the learned value")
			}
		}
		if ops.Learn != nil {
			ops.Learn([]byte(reply), func(name, _ string) {
				if name != "shop" {
					t.Errorf("learned under %q", name)
				}
			})
		}
	})
}
