package presets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/glob"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// builder adds presets to a policy.
type builder struct {
	Caller
	ctx    context.Context
	policy *policy.Policy
	// own counts the allow rules that the policy had before any preset.
	own int
	// ownFiles and ownVariables name what the policy made and set before any preset.
	ownFiles, ownVariables []string
	// preset is the name of the one being applied.
	preset string
	tokens int
}

func setIfAbsent[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	if _, present := (*m)[key]; !present {
		(*m)[key] = value
	}
}

// setenv sets a variable inside, unless it is empty or the policy has set it.
func (b *builder) setenv(name, value string) {
	if _, isSecret := b.policy.Secrets[name]; value != "" && !isSecret {
		setIfAbsent(&b.policy.Env, name, value)
	}
}

func (b *builder) file(path, text string) { setIfAbsent(&b.policy.Filesystem.Files, path, text) }

// secret binds a secret, unless the policy has a variable of that name.
func (b *builder) secret(name string, secret policy.Secret) {
	if _, isPlain := b.policy.Env[name]; !isPlain {
		setIfAbsent(&b.policy.Secrets, name, secret)
	}
}

// trustCA adds roots that the caller's tool is told to trust.
func (b *builder) trustCA(file string) {
	if file = b.outside(file); file != "" && !slices.Contains(b.policy.Network.CA, file) &&
		strings.Contains(b.read(file), "BEGIN CERTIFICATE") {
		b.policy.Network.CA = append(b.policy.Network.CA, file)
	}
}

func (b *builder) allow(rule policy.HostRule) {
	rule.Note = "preset " + b.preset
	if !slices.ContainsFunc(b.policy.Network.Allow, func(old policy.HostRule) bool {
		old.Note = rule.Note
		return reflect.DeepEqual(old, rule)
	}) {
		b.policy.Network.Allow = append(b.policy.Network.Allow, rule)
	}
}

// ownRules lists the rules for a host that the user wrote.
func (b *builder) ownRules(host string) []policy.HostRule {
	return slices.DeleteFunc(slices.Clone(b.policy.Network.Allow[:b.own]), func(rule policy.HostRule) bool { return rule.Host != host })
}

// endpoint is a server as the sandbox reaches it.
type endpoint struct {
	// url has no user information; user has that.
	url  url.URL
	user *url.Userinfo
	// rule has the host and port.
	rule policy.HostRule
	// moved is set when the host's name inside is not the caller's.
	moved bool
	// unbound is set when the gateway does not read its traffic, so that no placeholder works.
	unbound bool
	// aliases are other hosts, with their ports, that take the same login.
	aliases []string
}

// loopbackName stands for the host's loopback inside, where localhost is the
// sandbox itself.
const loopbackName = "host.glassroom.internal"

// endpoint reads an address from the caller's configuration. The caller chose
// it, so it may resolve to a private address, as company mirrors do.
func (b *builder) endpoint(address string) (endpoint, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		// The address is not quoted back: it may contain a password.
		return endpoint{}, errors.New("a configured address is not an http:// or https:// URL")
	}
	e := endpoint{url: *u, user: u.User}
	e.url.User = nil
	if e.rule, err = policy.ParseHostRule(u.Host); err != nil {
		return e, err
	}
	if strings.Contains(e.rule.Host, "*") {
		return e, fmt.Errorf("%q is not a host", u.Host)
	}
	e.rule.Private = true
	addr, _ := netip.ParseAddr(strings.Replace(e.rule.Host, "localhost", "127.0.0.1", 1))
	if !addr.IsLoopback() && !addr.IsUnspecified() {
		return e, nil
	}
	if u.Scheme == "https" {
		return e, fmt.Errorf("%s is on this host's loopback, and its certificate would not fit the name that it gets inside; "+
			"use http://, or a name in network.hosts", u.Host)
	}
	if addr.IsUnspecified() {
		addr = netip.MustParseAddr("127.0.0.1")
	}
	e.rule.Host, e.rule.Private, e.moved = loopbackName, false, true
	if addr.String() != "127.0.0.1" {
		e.rule.Host = "ip-" + strings.NewReplacer(".", "-", ":", "-").Replace(addr.String()) + "." + loopbackName
	}
	e.url.Host = e.rule.Target()
	setIfAbsent(&b.policy.Network.Hosts, e.rule.Host, addr.String())
	return e, nil
}

// mirror is endpoint for a server whose address ends up in lock files. One on
// the host's loopback keeps that address inside, if its port is free to take.
func (b *builder) mirror(address string) (endpoint, error) {
	e, err := b.endpoint(address)
	if err != nil || !e.moved {
		return e, err
	}
	n, port := &b.policy.Network, e.rule.Port
	u, _ := url.Parse(strings.TrimSpace(address))
	taken := slices.Contains(n.Forward, port) || cmp.Or(n.LocalhostPorts()[port], e.rule.Host) != e.rule.Host ||
		slices.ContainsFunc(n.Publish, func(ports policy.PortMap) bool { return ports.Inside == port })
	if port >= 1024 && !taken && slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname()) {
		e.url.Host, e.rule.Localhost, e.moved = u.Host, true, false
	}
	return e, nil
}

// sideHost allows requests to a host that serves others too. A rule with requests
// would narrow one of the user's own that has none, so then it adds nothing.
func (b *builder) sideHost(rule policy.HostRule) {
	if !slices.ContainsFunc(b.policy.Network.Allow[:b.own], func(own policy.HostRule) bool {
		return own.Requests == nil && own.Git == nil && (own.Port == 0 || own.Port == 443) && glob.Text(own.Host, rule.Host)
	}) {
		b.allow(rule)
	}
}

// redirects allows the downloads that one host sends on to another.
func (b *builder) redirects(from, to string) {
	b.sideHost(policy.HostRule{Host: to, Requests: []policy.RequestRule{{Method: []string{"GET", "HEAD"}, LinkedFrom: from}}})
}

// requestsTo returns a rule for each path below root. Spaces separate the methods.
func requestsTo(methods, root string, paths ...string) (rules []policy.RequestRule) {
	for _, path := range paths {
		rules = append(rules, policy.RequestRule{Method: strings.Fields(methods), Path: root + path})
	}
	return rules
}

// bind returns a secret that may go to the endpoint alone, and without TLS only
// if the caller's own tool would send it so.
func (e endpoint) bind(from string) policy.Secret {
	plain, port := e.url.Scheme == "http", "443"
	if plain {
		port = "80"
	}
	return policy.Secret{From: from, Hosts: []string{net.JoinHostPort(e.rule.Host, cmp.Or(e.url.Port(), port))}, PlainHTTP: plain}
}

// token binds a value from the caller's configuration to an endpoint, and
// returns the text that stands for its placeholder.
func (b *builder) token(e endpoint, value string) string {
	secret := e.bind(policy.FromValue)
	secret.Value = value
	for name, old := range b.policy.Secrets {
		if old.Value == value && slices.Contains(old.Hosts, secret.Hosts[0]) {
			return policy.SecretRef(name)
		}
	}
	b.tokens++
	name := fmt.Sprintf("%s_TOKEN_%d", b.secretPrefix(), b.tokens)
	secret.Hosts = append(secret.Hosts, e.aliases...)
	b.secret(name, secret)
	return policy.SecretRef(name)
}

func (b *builder) secretPrefix() string {
	return "GLASSROOM_" + strings.ToUpper(strings.ReplaceAll(b.preset, "-", "_"))
}

// address is the endpoint's URL for a tool inside, with a placeholder for any
// password.
func (b *builder) address(e endpoint) string {
	if e.user == nil {
		return e.url.String()
	}
	login := b.login(e)
	return strings.Replace(e.url.String(), "://", "://"+login+"@", 1)
}

func (b *builder) login(e endpoint) string {
	if password, _ := e.user.Password(); password != "" {
		return url.User(e.user.Username()).String() + ":" + b.token(e, password)
	}
	return b.token(e, e.user.Username()) + ":"
}

// withNetrc fills in the caller's login for an endpoint that has none.
func (b *builder) withNetrc(e endpoint) endpoint {
	if login, password := b.netrc(e.url.Hostname()); e.user == nil && password != "" {
		e.user = url.UserPassword(login, password)
	}
	return e
}

// downloads allows GET and HEAD below a folder of an endpoint.
func (b *builder) downloads(e endpoint, folder string) {
	folder = strings.TrimRight(path.Clean("/"+folder), "/")
	e.rule.Requests = []policy.RequestRule{{Method: []string{"GET", "HEAD"}, Path: folder + "/**"}}
	b.allow(e.rule)
}

// registry allows downloads below an address.
func (b *builder) registry(address string) (endpoint, error) {
	e, err := b.endpoint(address)
	if err == nil {
		b.downloads(e, e.url.EscapedPath())
	}
	return e, err
}
