package policy

import (
	"fmt"
	"net/url"
	"path"
	"strings"
	"testing"
)

// request reads "METHOD /path?query Header:value…".
func request(line string) Request {
	words := strings.Fields(line)
	req := Request{Method: words[0], Header: map[string][]string{}, BodySize: -1}
	req.Path, req.Query, _ = strings.Cut(words[1], "?")
	for _, header := range words[2:] {
		name, value, _ := strings.Cut(header, ":")
		req.Header[name] = append(req.Header[name], value)
	}
	return req
}

func checkRequests(t *testing.T, rule string, cases map[Verdict][]string) {
	t.Helper()
	conn := mustCompile(t, "network: {allow: [a.test, {host: a.test, "+rule+"}]}").Connect("a.test", 443)
	for want, lines := range cases {
		for _, line := range lines {
			if got := conn.Request(request(line)); got.Verdict != want {
				t.Errorf("%s: got %v, want %s", line, got.Decision, want)
			}
		}
	}
}

func TestPaths(t *testing.T) {
	checkRequests(t, `requests: [{method: GET, path: /pub/**}, {path: /one/*/x}, {path: /txt/*.txt}, {path: "/@scope/*"}, {path: /p/*%2f*/issues}]`, map[Verdict][]string{
		Allow: {
			"GET /pub", "GET /pub/", "GET /pub/a/b?x=../y", "GET /%70ub/a", "GET /pub/a%2fb", "GET /pub/100%25", "GET /pub/a...b", "GET /pub/./a",
			"PUT /one/a/x", "GET /txt/a.txt", "GET /@scope%2fpkg", "GET /@scope%2Fpkg", "GET /%40scope/pkg", "GET /p/a%2Fb/issues",
		},
		Deny: {
			"POST /pub/a", "get /pub/a", "GET /public", "GET /PUB/a", "GET /priv", "GET //pub/a", "GET pub/a", "OPTIONS *",
			"GET /pub/../priv", "GET /pub/%2e%2e/priv", "GET /pub/.%2E/priv", "GET /pub/..%2fpriv", "GET /pub%2f..%2fpriv", "GET /pub/%252e%252e/priv",
			"GET /pub/%25252e%25252e%25252fpriv", "GET /pub/%252525252525252e./priv", `GET /pub/..\priv`, "GET /pub/..%5cpriv", "GET /pub/..;/priv",
			"GET /pub/..%3b/priv", "GET /pub/..%20/priv", "GET /pub/..%00/priv", "GET /pub/%c0%ae%c0%ae/priv", "GET /pub/%u002e%u002e/priv",
			"GET /pub/%ef%bc%8e%ef%bc%8e/priv", "GET /pub/a/..", "GET /pub/a#/x", "GET /pub%2fa",
			"GET /one//x", "GET /one/./x", "GET /one/;/x", "GET /one/a%2fb/x", "GET /one/a/b/x", "GET /one/a/x/", "GET /txt/a.key;.txt",
			"GET /@other%2fpkg", "GET /p/a/b/issues",
			"GET /pub/a X-Http-Method-Override:DELETE", "GET /pub/a X_Original_Url:/priv", "GET /pub/a?%5fmethod=DELETE",
		},
	})
	checkRequests(t, "private: false", map[Verdict][]string{Allow: {"POST /a/../b X-Http-Method-Override:PUT"}})
	checkRequests(t, "requests: []", map[Verdict][]string{Deny: {"GET /"}})
}

func TestConditionsSurviveWiderRules(t *testing.T) {
	checkRequests(t, `requests: [{path: /**}, {method: POST, path: /mail/send, approve: true}, {path: /do, query: {op: delete}, approve: true},
  {method: GET, path: /key, require_headers: {X-Team: "a*"}, forbid_headers: X-Admin}]`, map[Verdict][]string{
		Allow: {"POST /mail/draft", "GET /mail/send", "GET /do?op=list", "GET /key X-Team:ab", "GET /other X-Admin:1"},
		Ask: {
			"POST /mail/send", "post /mail/send", "POST /mail/send/", "POST //mail/./Send", "POST /mail%2fsend", "POST /mail/%2573end", "POST /mail;a/send;b",
			"GET /do?op=delete", "GET /do?op=list&op=DELETE&x=1", "GET /do?x=1;op=delete",
		},
		Deny: {
			"GET /key", "HEAD /key", "GET /key X-Team:b", "GET /key X-Team:a X-Team:b", "GET /key X_Team:a", "GET /key X-Team:a Connection:x-team",
			"GET /key X-Team:a x-admin:", "GET /key X-Team:a X_Admin:1",
		},
	})
}

func TestQuery(t *testing.T) {
	checkRequests(t, `requests: [{path: /s, query: {q: "a*", page: "*"}}, {path: /none, query: {}}, {path: /open, query: {v: "1", "*": "*"}}]`, map[Verdict][]string{
		Allow: {"GET /s?q=ab", "GET /s?q=%61&page=2", "GET /none", "GET /open?v=1&z=2"},
		Deny:  {"GET /s", "GET /s?q=b", "GET /s?q=a&q=b", "GET /s?q=a&x=1", "GET /s?q=a&x=1;y", "GET /s?q=a&x=%zz", "GET /none?a", "GET /open?v=2"},
	})
}

func TestConditionsAddUp(t *testing.T) {
	conn := mustCompile(t, `
network:
  rate: 9/s
  allow:
    - {host: a.test, rate: 5/s, price: 0.5, api: openai, requests: [{path: /**, max_body: 2KiB, body_schema: /a}]}
    - {host: a.test, requests: [{path: /x, max_body: 1KiB, body_schema: /b, response_schema: /c, rate: 1/s, price: 2}]}`).Connect("a.test", 443)
	d := conn.Request(Request{Method: "POST", Path: "/x", BodySize: 1024})
	want := "allow 1KiB [/a /b] [/c] [{network.rate 9/s} {network.allow[0].rate 5/s} {network.allow[1].requests[0].rate 1/s}] 2 openai"
	if got := fmt.Sprint(d.Verdict, d.MaxBody, d.BodySchemas, d.ResponseSchemas, d.Rates, d.Price, " ", d.API); got != want {
		t.Errorf("got %s", got)
	}
	if d := conn.Request(Request{Method: "POST", Path: "/y", BodySize: 1025}); !d.Allowed() || d.Price != 0.5 {
		t.Errorf("another path: %+v", d)
	}
	if got := conn.Request(Request{Method: "POST", Path: "/x", BodySize: 1025}).brief(); got != "deny network.allow[1].requests[0].max_body" {
		t.Errorf("a large body: %s", got)
	}
}

func TestMinimalOnlyReads(t *testing.T) {
	conn := mustCompile(t, "level: minimal\nnetwork: {allow: [{host: a.test, port: 22}]}").Connect("a.test", 22)
	for line, want := range map[string]bool{"GET /": true, "HEAD /": true, "GET / Upgrade:h2c": true, "POST /": false, "GET / Upgrade:websocket": false, "GET /?_method=PUT": false} {
		if got := conn.Request(request(line)); got.Allowed() != want || !conn.HTTPOnly {
			t.Errorf("%s: got %v", line, got.Decision)
		}
	}
}

func TestGit(t *testing.T) {
	checkRequests(t, `git: {repos: [acme/site.git, docs/*]}, requests: [{path: /other/**}, {path: /acme/**}]`, map[Verdict][]string{
		Allow: {
			"GET /acme/site.git/info/refs?service=git-upload-pack", "POST /acme/site/git-upload-pack", "POST /docs/a.git/git-upload-pack", "GET /other/page",
		},
		Deny: {
			"GET /acme/site/info/refs?service=git-receive-pack", "POST /acme/site/git-receive-pack", "GET /acme/site/info/refs", "GET /api/user",
			"POST /other/x/git-upload-pack", "POST /acme/site/GIT-receive-pack", "POST /acme/site/git-receive-pack/", "POST /acme/site/git%2dreceive-pack",
			"POST /acme/site/git-receive-pack;x", "POST /docs/a%2fb/git-upload-pack", "POST /docs/./git-upload-pack", "POST /docs/a/../../x/y/git-upload-pack",
			"GET /acme/site/info/refs?service=git-upload-pack&service=git-receive-pack",
		},
	})
	conn := mustCompile(t, `network: {allow: [{host: a.test, git: {repos: a/b, push: "refs/heads/agent/*"}},
  {host: a.test, git: {repos: "a/*", push: "refs/tags/tmp-*", delete: true}}, {host: a.test, git: {repos: z/z, push: "refs/*"}}]}`).Connect("a.test", 443)
	push := conn.Request(request("POST /a/b.git/git-receive-pack")).Push
	for ref, want := range map[string][2]bool{
		"refs/heads/agent/x/y": {true, false}, "refs/tags/tmp-1": {true, true}, "refs/heads/main": {}, "refs/heads/agent/../main": {}, "HEAD": {},
	} {
		if got := [2]bool{push.Ref(ref, false).Allowed(), push.Ref(ref, true).Allowed()}; got != want {
			t.Errorf("%s: update and delete are %v, want %v", ref, got, want)
		}
	}
}

// However often an origin decodes an allowed path, it stays in its folder.
func FuzzRequestPath(f *testing.F) {
	conn := mustCompile(f, "network: {allow: {host: a.test, requests: {path: /pub/**}}}").Connect("a.test", 443)
	for _, seed := range []string{"/pub/a", "/pub/%252e./x", `/pub/a\..;/./b%2f`} {
		f.Add(seed, "a=b")
	}
	f.Fuzz(func(t *testing.T, escaped, query string) {
		if !conn.Request(Request{Method: "GET", Path: escaped, Query: query}).Allowed() {
			return
		}
		for text, err := url.PathUnescape(escaped); err == nil; text, err = url.PathUnescape(text) {
			if clean := path.Clean(strings.ReplaceAll(text, `\`, "/")); !strings.HasPrefix(clean+"/", "/pub/") {
				t.Fatalf("%q is allowed, and leads to %q", escaped, clean)
			}
			if !strings.Contains(text, "%") {
				break
			}
		}
	})
}
