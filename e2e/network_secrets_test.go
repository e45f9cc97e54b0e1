//go:build integration

package e2e

import (
	"compress/gzip"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const networkSecret = "real-value-5d41402abc4b2a76"

func TestNetworkSecrets(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	lab.mux.HandleFunc("/sum", func(w http.ResponseWriter, r *http.Request) {
		sum := sha256.New()
		_, _ = io.Copy(sum, r.Body)
		fmt.Fprintf(w, "%x  -\n", sum.Sum(nil))
	})
	lab.mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Echo", r.Header.Get("Key"))
		var out io.Writer = w
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			defer zipped.Close()
			out = zipped
		}
		fmt.Fprintln(out, r.Header.Get("Key"))
	})
	lab.mux.HandleFunc("/fail", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })

	lab.run(t, "curl", sandboxtest.Each, func(h *networkHost) {
		h.Env = append(h.Env, "TOKEN="+networkSecret)
		mask := strings.Repeat("*", len(networkSecret))
		h.Sh(`set -e; status() { curl -sS -o /dev/null -w '%{http_code}\n' "$@"; }
			status -u x:$TOKEN https://api.test/basic
			head -c 30000000 /dev/urandom > /tmp/big; echo $TOKEN >> /tmp/big
			test "$(curl -sS -H "Key: $TOKEN" -T - https://api.test/sum < /tmp/big)" = "$(sha256sum < /tmp/big)" && echo same
			curl -sS -H "Key: $TOKEN" -w '%header{echo}\n' https://api.test/echo
			curl -sS -H "Key: $TOKEN" --compressed https://api.test/echo
			status -H "Key: $TOKEN" https://ok.test/other
			status -H "Key: $TOKEN" -H 'Host: ok.test' https://api.test/fronted
			status -H "Key: $TOKEN" -H 'Host: api.test' https://ok.test/fronted
			status "https://api.test/fail?key=$TOKEN"
			env`, "--allow", "ok.test", "--allow", "api.test", "--secret", "TOKEN@api.test").OK().
			Says(strings.Join([]string{"200", "same", mask, mask, mask, "200", "403", "403", "502"}, "\n")).Omits(networkSecret)

		h.originGot("api.test/basic", "api.test/sum", "api.test/echo", "api.test/echo", "ok.test/other", "api.test/fail?key="+networkSecret)
		seen := h.seen()
		if _, password, _ := seen[0].BasicAuth(); password != networkSecret || seen[1].Header.Get("Key") != networkSecret || seen[4].Header.Get("Key") == networkSecret {
			h.T.Errorf("the origin got %v, %v and %v", seen[0].Header, seen[1].Header, seen[4].Header)
		}
		h.Recorded(audit.SecretUse, audit.Allowed, "api.test")
		h.HostSh("grep -rq api.test " + h.State + "; if grep -r " + networkSecret + " " + h.State + "; then exit 1; fi")
	})
}

// networkGit serves the repositories acme/site and acme/other: over HTTP to
// whoever has the secret, and over SSH to anyone.
type networkGit struct {
	t    *testing.T
	root string
}

func (g networkGit) sh(script string) string {
	g.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = g.root, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + g.root, sandboxtest.ForegroundGit}
	output, err := cmd.CombinedOutput()
	if err != nil {
		g.t.Fatalf("%v: %s", err, output)
	}
	return strings.TrimSpace(string(output))
}

func (g networkGit) reset() {
	g.sh(`rm -rf acme seed; git init -q -b main seed; git -C seed -c user.name=t -c user.email=t@t commit -q --allow-empty -m first
		for name in site other; do git clone -q --bare seed acme/$name.git; git -C acme/$name.git config http.receivepack true; done`)
}

func (g networkGit) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, password, _ := r.BasicAuth(); password != networkSecret {
		w.Header().Set("WWW-Authenticate", "Basic")
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	// CGI needs a length, which a large push does not have.
	body, _ := io.ReadAll(r.Body)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(strings.NewReader(string(body))), int64(len(body)), nil
	git, _ := exec.LookPath("git")
	(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + g.root, "GIT_HTTP_EXPORT_ALL=1"}}).ServeHTTP(w, r)
}

func (g networkGit) serveSSH(conn net.Conn) {
	config := &ssh.ServerConfig{NoClientAuth: true}
	signer, _ := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	config.AddHostKey(signer)
	_, channels, global, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(global)
	for offered := range channels {
		channel, requests, err := offered.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			if _ = request.Reply(request.Type == "exec", nil); request.Type != "exec" {
				continue
			}
			cmd := exec.Command("git", "upload-pack", g.root+"/acme/site.git")
			cmd.Stdout = channel
			in, _ := cmd.StdinPipe()
			go func() { _, _ = io.Copy(in, channel); in.Close() }()
			_ = cmd.Run()
			_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
			channel.Close()
		}
	}
}

func TestNetworkGit(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	server := networkGit{t, t.TempDir()}
	lab.mux.Handle("/acme/", server)
	lab.serve(t, 22, server.serveSSH)

	lab.run(t, "rules", sandboxtest.EachKind, func(h *networkHost) {
		server.reset()
		h.Env = append(h.Env, "TOKEN="+networkSecret)
		policy := h.Policy(`
network: {allow: {host: git.test, git: {repos: acme/site, push: "refs/heads/agent/*"}}}
secrets: {TOKEN: {from: "env:TOKEN", hosts: git.test}}`)
		h.Sh(`try() { git "$@" >&2 && echo yes || echo no; }
			try clone -q git@git.test:acme/site.git
			try clone -q https://git.test/acme/other.git
			cd site
			git config user.name t; git config user.email t@t
			git commit -q --allow-empty -m small
			try push -q origin HEAD:agent/small
			try push -q origin HEAD:main
			try push -q origin HEAD:agent/with-main HEAD:main
			try push -q origin :agent/small
			head -c 3000000 /dev/urandom > big; git add big; git commit -q -m big
			try push -q origin HEAD:refs/tags/big
			try push -q origin HEAD:agent/big
			try ls-remote ssh://git@git.test/acme/site.git`, policy).OK().
			Prints("yes\nno\nyes\nno\nno\nno\nno\nyes\nyes").Omits(networkSecret).
			Says("acme/other is not in git.repos", "refs/heads/main is not in git.push", "refs/tags/big is not in git.push", "needs git.delete")
		if got := server.sh(`git -C acme/site.git for-each-ref --format='%(refname:short)=%(subject)' | xargs`); got != "agent/big=big agent/small=small main=first" {
			h.T.Errorf("the server has %s", got)
		}
		if e := h.Recorded(audit.HTTPRequest, audit.Blocked, "site.git/git-receive-pack"); e.Op != "push" || e.To != "refs/heads/main" {
			h.T.Errorf("got %+v", e)
		}
	})
	lab.run(t, "ssh", sandboxtest.EachKind, func(h *networkHost) {
		server.reset()
		const clone = `GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no' git clone -q git@git.test:acme/site.git /tmp/site && git -C /tmp/site log --format=%s`
		h.Sh(clone, "--allow", "git.test:22").OK().Prints("first")
		h.Sh(clone, "--allow", "git.test").Exits(128).Says("Connection refused")
		h.Recorded(audit.NetConnect, audit.Blocked, "git.test:22")
	})
}
