package gateway_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestGraphQLTakesOnlyLearnedIDs(t *testing.T) {
	const query, mutation = `{"query": "{mine {id}}"}`, `{"query": "mutation {close(id: \"ID1\")}"}`
	requests := []policy.RequestRule{{Path: "/graphql", GraphQL: `query {mine {id @learn(as: "mine")}} mutation {close(id: $mine)}`}}
	w := newWorld(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != query && string(body) != mutation {
			t.Errorf("the origin got %q", body)
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		defer packed.Close()
		fmt.Fprint(packed, `{"data": {"mine": [{"id": "ID1"}]}}`)
	}, []policy.HostRule{{Host: "a.test", Requests: requests}, {Host: "b.test", Requests: requests}})
	send := func(host, body string, status int, text string, headers ...string) {
		t.Helper()
		w.expect(w.h1, w.request("POST", "https://"+host+"/graphql", chunked(body), headers...), status, text)
	}
	send("a.test", mutation, 403, `{"errors":[{"message":"Glassroom refused POST`)
	send("a.test", query, 403, "compressed", "Content-Encoding", "gzip")
	send("a.test", query, 403, "application/json", "Content-Type", "multipart/form-data; boundary=x")
	if outside := w.outside(); len(outside) > 0 {
		t.Errorf("a refused request led to %q", outside)
	}
	send("a.test", query, 200, "ID1")
	send("a.test", mutation, 200, "")
	send("a.test", strings.Replace(mutation, "ID1", "ID2", 1), 403, "mutation.close is not allowed with these arguments")
	send("b.test", mutation, 403, "these arguments")
	w.originGot("POST /graphql", "POST /graphql")
	if e := w.event(audit.HTTPRequest, audit.Allowed, "https://a.test/graphql"); e.Op != "query.mine" {
		t.Errorf("recorded %+v", e)
	}
}

func TestLinkedFrom(t *testing.T) {
	w := newWorld(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		w.Header().Set("Link", fmt.Sprintf(`<https://cdn.test/%s?b=2&a=%%7e>; rel="next", <https://cdn.test/last>; rel="last"`, r.Host))
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "https://cdn.test/new", http.StatusFound)
		}
		fmt.Fprintf(w, `{"objects": [{"actions": {"download": {"href": "https://cdn.test/get%s"}, "upload": {"href": "https://cdn.test/put%[1]s"}}}]}`,
			r.URL.Path[:2])
	}, []policy.HostRule{
		{Host: "api.test", Git: &policy.GitRule{Repos: []string{"w"}, Push: []string{"refs/heads/*"}}, Requests: []policy.RequestRule{{}}},
		{Host: "other.test"},
		{Host: "cdn.test", Requests: []policy.RequestRule{{LinkedFrom: "API.test"}, {Path: "/never", LinkedFrom: "other.test"}}},
	})
	w.get("https://cdn.test/api.test?b=2&a=%7e", 403, "no request rule")
	w.get("https://api.test/list", 200, "")
	w.get("https://other.test/list", 200, "")
	w.get("https://api.test/moved", 200, "")
	for _, repo := range []string{"r", "w"} {
		w.expect(w.h1, w.request("POST", "https://api.test/"+repo+".git/info/lfs/objects/batch", chunked("{}")), 200, "objects")
	}
	for line, status := range map[string]int{
		"GET /api.test?a=~&b=2": 200, "HEAD /last": 200, "GET /get/r": 200, "GET /get/w": 200, "PUT /put/w": 200,
		"GET /api.test?a=~&b=2&c=3": 403, "GET /other.test?a=~&b=2": 403, "GET /cdn.test?a=~&b=2": 403,
		"POST /last": 403, "PUT /put/r": 403, "PUT /get/w": 403, "GET /get/l": 403,
	} {
		method, path, _ := strings.Cut(line, " ")
		w.expect(w.h1, w.request(method, "https://cdn.test"+path, nil), status, "")
	}
}
