package secrets

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

const (
	vaultTimeout = 20 * time.Second
	// leaseGrace is how long a read that may issue a lease goes on once it is no longer wanted.
	leaseGrace = 5 * time.Second
	maxReply   = 4 << 20
)

// vaultClient speaks the four calls of Vault's HTTP API that are needed here.
// Vault's own library would add over 2 ms to every start of the binary.
type vaultClient struct {
	address, namespace, token string
	http                      *http.Client
}

// newVaultClient reads the variables and the token file of the vault command.
func newVaultClient(env Environ) (*vaultClient, error) {
	c := &vaultClient{
		address:   strings.TrimRight(env.get("VAULT_ADDR"), "/"),
		namespace: env.get("VAULT_NAMESPACE"),
		token:     env.get("VAULT_TOKEN"),
	}
	if c.address == "" {
		return nil, absentError("VAULT_ADDR is not set; export it where you run glassroom")
	}
	if home := env.get("HOME"); c.token == "" && home != "" {
		// Without a token Vault says so itself, and behind a Vault proxy none is needed.
		c.token, _ = readText(filepath.Join(home, ".vault-token"))
	}
	security := &tls.Config{ServerName: env.get("VAULT_TLS_SERVER_NAME")}
	if path := env.get("VAULT_CACERT"); path != "" {
		roots, err := os.ReadFile(path)
		if security.RootCAs = x509.NewCertPool(); err != nil || !security.RootCAs.AppendCertsFromPEM(roots) {
			return nil, fmt.Errorf("VAULT_CACERT: %w", cmp.Or(err, errors.New("the file contains no PEM certificate")))
		}
	}
	if path := env.get("VAULT_CLIENT_CERT"); path != "" {
		pair, err := tls.LoadX509KeyPair(path, env.get("VAULT_CLIENT_KEY"))
		if err != nil {
			return nil, fmt.Errorf("VAULT_CLIENT_CERT and VAULT_CLIENT_KEY: %w", err)
		}
		security.Certificates = []tls.Certificate{pair}
	}
	c.http = newHTTPClient(env, security, vaultTimeout)
	c.http.CheckRedirect = func(req *http.Request, via []*http.Request) error {
		// A standby sends its client to the active server, once.
		if len(via) > 1 || req.URL.Scheme != via[0].URL.Scheme {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return c, nil
}

// newHTTPClient honours the caller's proxy, and follows no redirect.
func newHTTPClient(env Environ, security *tls.Config, timeout time.Duration) *http.Client {
	either := func(name string) string { return cmp.Or(env.get(name), env.get(strings.ToLower(name))) }
	proxy := (&httpproxy.Config{
		HTTPProxy: either("HTTP_PROXY"), HTTPSProxy: either("HTTPS_PROXY"), NoProxy: either("NO_PROXY"),
	}).ProxyFunc()
	return &http.Client{
		Timeout:       timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy:             func(req *http.Request) (*url.URL, error) { return proxy(req.URL) },
			TLSClientConfig:   security,
			DisableKeepAlives: true,
		},
	}
}

type vaultReply struct {
	LeaseID   string   `json:"lease_id"`
	Seconds   int64    `json:"lease_duration"`
	Renewable bool     `json:"renewable"`
	Data      object   `json:"data"`
	Errors    []string `json:"errors"`
}

type leaseCall struct {
	LeaseID   string `json:"lease_id"`
	Increment int64  `json:"increment,omitempty"`
}

// call reads path, or with a body writes to it.
func (c *vaultClient) call(ctx context.Context, path string, body *leaseCall) (reply vaultReply, err error) {
	method, data := http.MethodGet, []byte(nil)
	if body != nil {
		method = http.MethodPut
		data, _ = json.Marshal(body) // a string and a number always marshal
	}
	req, err := http.NewRequestWithContext(ctx, method, c.address+(&url.URL{Path: "/v1/" + path}).EscapedPath(), bytes.NewReader(data))
	if err != nil {
		return reply, fmt.Errorf("VAULT_ADDR: %w", err)
	}
	req.Header.Set("X-Vault-Request", "true")
	for name, value := range map[string]string{"X-Vault-Token": c.token, "X-Vault-Namespace": c.namespace} {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return reply, fmt.Errorf("reach Vault: %w; check VAULT_ADDR", err)
	}
	defer resp.Body.Close()
	unreadable := json.NewDecoder(io.LimitReader(resp.Body, maxReply)).Decode(&reply) != nil
	said := strings.Join(strings.Fields(strings.Join(reply.Errors, "; ")), " ")
	switch status := resp.StatusCode; {
	case status == http.StatusNotFound:
		return reply, absentError("Vault has nothing at " + path)
	case status == http.StatusForbidden:
		return reply, fmt.Errorf("access to %s in Vault is denied; run `vault login`, or give the token a policy that allows it", path)
	case status >= 300:
		return reply, fmt.Errorf("%s in Vault: status %d: %.300s", path, status, said)
	case unreadable && status != http.StatusNoContent:
		return reply, fmt.Errorf("the reply for %s is not Vault's JSON; check VAULT_ADDR", path)
	}
	return reply, nil
}

// read takes a path as `vault read` or `vault kv get` would.
func (c *vaultClient) read(ctx context.Context, path string) (vaultReply, error) {
	path = strings.Trim(path, "/")
	mount, err := c.call(ctx, "sys/internal/ui/mounts/"+path, nil)
	if _, unreachable := errors.AsType[*url.Error](err); unreachable {
		return mount, err
	}
	var options struct {
		Version string `json:"version"`
	}
	_ = json.Unmarshal(mount.Data["options"], &options) // none, if the mount cannot be seen
	kind, _ := mount.Data.field("type")
	prefix, _ := mount.Data.field("path")
	versioned := kind == "kv" && options.Version == "2"
	if rest, ok := strings.CutPrefix(path, prefix); versioned && ok && !strings.HasPrefix(rest, "data/") {
		path = prefix + "data/" + rest
	}
	if kind != "kv" {
		// A read that is abandoned may leave a lease that nobody knows of.
		var cancel context.CancelFunc
		ctx, cancel = withGrace(ctx, leaseGrace)
		defer cancel()
	}
	reply, err := c.call(ctx, path, nil)
	if err == nil && (versioned || kind == "" && reply.Data["metadata"] != nil) {
		wrapped := reply.Data["data"]
		reply.Data = nil
		_ = json.Unmarshal(wrapped, &reply.Data) // a missing field is reported by name
	}
	return reply, err
}

// withGrace returns a context that ends some time after ctx.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() { stop(); cancel() }
}
