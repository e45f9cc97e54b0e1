package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestServeNetwork(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	onGVisor := func(t *testing.T, test func(*sandboxtest.Host)) { test(sandboxtest.New(t, "gvisor", false)) }
	lab.run(t, "ceiling", onGVisor, func(h *networkHost) {
		ceiling := h.Policy(`network: {allow: [ok.test, "*.ok.test", "ok.test:7", {host: strict.test, requests: {forbid_headers: [X-Admin]}}]}`)
		s := serve(h.Host, ceiling, "--warm=1", "--ro", filepath.Dir(lab.client))
		b := s.Create(`"allow_internet_access": false`)
		gets := func(b *served, steps ...string) {
			h.T.Helper()
			for _, step := range steps {
				action, want, _ := strings.Cut(step, " = ")
				if got := b.Sh(lab.client + " " + action); got != want {
					h.T.Fatalf("%s gave %q, want %q", action, got, want)
				}
			}
		}
		update := func(options string) answer { return s.Ask("PUT", b.Path("/network"), "{"+options+"}") }

		gets(b, "get https://ok.test/off = no such host")
		update(``).Is(204)
		gets(b, "get https://ok.test/all = hello", "get https://no.test/ = no such host", "tcp ok.test:7 = echo")

		// The gateway has a connection to this origin by now, which must not be used again.
		update(`"denyOut": ["11.0.0.0/24"]`).Is(204)
		gets(b, "get https://ok.test/denied = 403 Forbidden", "tcp ok.test:7 = connection refused")

		update(`"allowOut": ["a.ok.test"], "denyOut": ["0.0.0.0/0"]`).Is(204)
		for _, excess := range []string{"no.test", "*.test", "11.0.0.7", "0.0.0.0/0"} {
			update(`"allowOut": ["`+excess+`"]`).Is(403, excess)
		}
		s.Ask("POST", b.Path("/pause"), "").Is(204)
		s.Ask("POST", b.Path("/connect"), "").Is(201)
		gets(b, "get https://a.ok.test/one = hello", "get https://b.ok.test/ = no such host")

		// A client's headers are judged like the workload's own.
		update(`"rules": {"ok.test": [{"transform": {"headers": {"X-Admin": "1"}}}], "strict.test": [{"transform": {"headers": {"X-Admin": "1"}}}]}`).Is(204)
		gets(b, "get https://ok.test/set = hello", "get https://a.ok.test/unset = hello", "get https://strict.test/ = 403 Forbidden")
		h.originGot("ok.test/all", "a.ok.test/one", "ok.test/set", "a.ok.test/unset")
		if seen := h.seen(); seen[2].Header.Get("X-Admin") != "1" || seen[3].Header.Get("X-Admin") != "" {
			h.T.Errorf("the origins got %v and %v", seen[2].Header, seen[3].Header)
		}

		h.Glassroom("template", "create", "wide", "--allow=no.test").OK()
		s.Ask("POST", "/sandboxes", `{"templateID": "wide"}`).Is(403, "network.allow")
		h.Glassroom("template", "create", "narrow", "--allow=a.ok.test", "--ro", filepath.Dir(lab.client)).OK()
		gets(s.Create(`"templateID": "narrow"`), "get https://a.ok.test/ = hello", "get https://ok.test/ = no such host")
	})
}
