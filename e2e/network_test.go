package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestNetwork(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	lab.run(t, "allowlist", sandboxtest.Each, func(h *networkHost) {
		h.steps(`network: {allow: ["*.test", "ok.test:7"], deny: [no.test]}`,
			"get https://ok.test/a = hello",
			"get http://OK.test./b = hello",
			"tcp ok.test:7 = echo",
			"get https://no.test/ = no such host",
			"get https://NO.Test/ = no such host",
			"get https://no.test./ = no such host",
			"tcp [no.test]:7 = no such host",
			"get https://other.example/ = no such host",
			"tcp ok.test:8443 = connection refused",
			"tcp 11.0.0.7:7 = connection refused",
			"udp ok.test:443 = connection refused",
			"udp 11.0.0.7:7 = connection refused",
		)
		h.originGot("ok.test/a", "ok.test/b")
		h.resolverGot("ok.test.")
		if e := h.Recorded(audit.HTTPRequest, audit.Allowed, "https://ok.test/a"); e.Status != 200 || e.Bytes != 5 || e.Address != "11.0.0.7:443" {
			h.T.Errorf("got %+v", e)
		}
		h.Recorded(audit.DNSQuery, audit.Blocked, "other.example")
		h.Recorded(audit.NetConnect, audit.Blocked, "11.0.0.7:7")
		h.Recorded(audit.NetConnect, audit.Blocked, "ok.test:443")
	})
	lab.run(t, "no allowlist", sandboxtest.EachKind, func(h *networkHost) {
		for _, policy := range []string{"", "network: {allow: []}", "network: {allow: null}"} {
			h.steps(policy, "get https://ok.test/ = no such host", "tcp 11.0.0.7:80 = connection refused")
		}
		h.Recorded(audit.DNSQuery, audit.Blocked, "ok.test")
		h.resolverGot()
		h.steps("network: {allow: ok.test}", "get https://ok.test/twin = hello")
		h.originGot("ok.test/twin")
	})
	lab.run(t, "private addresses", sandboxtest.EachKind, func(h *networkHost) {
		h.steps(`
network:
  allow: ["*.test", "private.test:7", {host: private.ok.test, private: true}, {host: loopback.ok.test, private: true}]
  hosts: {fixed.test: 127.0.0.1}`,
			"get https://private.test/ = 403 Forbidden",
			"get https://loopback.test/ = 403 Forbidden",
			"tcp private.test:7 = connection refused",
			"get https://private.ok.test/ = hello",
			"get https://loopback.ok.test/ = hello",
			"get https://fixed.test/ = hello",
		)
		h.originGot("private.ok.test/", "loopback.ok.test/", "fixed.test/")
	})
	lab.run(t, "company proxy", sandboxtest.EachKind, func(h *networkHost) {
		company := gatewaytest.NewCompanyProxy(h.T, lab.origin)
		h.Env = append(h.Env, fmt.Sprintf("HTTPS_PROXY=http://me:pw@127.0.0.1:%d", company.Port), "NO_PROXY=direct.test")
		h.steps("network: {allow: [direct.test, {host: pinned.test, inspect: false}, {host: ok.test, requests: {path: /pub}}]}",
			"get https://ok.test/priv = 403 Forbidden",
			"get https://no.test/ = no such host",
			"get https://direct.test/ = hello",
			"get https://pinned.test/ = hello",
			"get https://ok.test/pub = hello",
		)
		if got := company.Targets(); !slices.Equal(got, []string{"CONNECT pinned.test:443", "CONNECT ok.test:443"}) {
			h.T.Errorf("the proxy got %q", got)
		}
		h.originGot("direct.test/", "pinned.test/", "ok.test/pub")
	})
	lab.run(t, "streams", sandboxtest.EachKind, func(h *networkHost) {
		h.steps(`network: {allow: [{host: ok.test, requests: {path: "/pub/**"}}, {host: ok.test, port: 8443, requests: {path: "/pub/**"}}]}`,
			"talk1 https://ok.test/pub/talk = HTTP/1.1 one two 0",
			"talk2 https://ok.test/pub/talk = HTTP/2.0 one two 0",
			"talk2 https://ok.test:8443/pub/talk = HTTP/2.0 one two 0",
			"socket wss://ok.test/pub/socket = echo",
			"talk2 https://ok.test/priv = 403 Forbidden",
			"socket wss://ok.test/priv = bad status",
			"get https://ok.test/pub/../priv = 403 Forbidden",
			"get https://ok.test/pub/%2E%2e%2fpriv = 403 Forbidden",
		)
		h.originGot("ok.test/pub/talk", "ok.test/pub/talk", "ok.test:8443/pub/talk", "ok.test/pub/socket")
	})
	lab.run(t, "last words", sandboxtest.EachKind, func(h *networkHost) {
		h.steps(`network: {allow: "ok.test:7"}`, "farewell ok.test:7 = sent")
		if !sandboxtest.Eventually(func() bool {
			lab.mu.Lock()
			defer lab.mu.Unlock()
			return slices.Contains(lab.heard[h.heard:], "goodbye")
		}) {
			h.T.Error("what the program wrote last was lost")
		}
	})
}
