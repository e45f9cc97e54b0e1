package presets

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// yarnRegistry is Yarn's own name for npm's public registry.
const yarnRegistry = "registry.yarnpkg.com"

// yarnPublic allows the host that Yarn 1's lock files name, whatever registry is set.
func (b *builder) yarnPublic() {
	b.sideHost(policy.HostRule{Host: yarnRegistry, Requests: requestsTo("GET HEAD", "", "/**")})
}

var yarnrcRegistry = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^"?registry"?\s+"?([^"\s]+)`) })

// yarnClassic allows the registry in Yarn 1's own settings, and returns the
// lines of .npmrc for its login.
func (b *builder) yarnClassic(npm map[string]string) ([]string, error) {
	address := b.getenv("YARN_REGISTRY")
	if match := yarnrcRegistry().FindStringSubmatch(b.read(b.Home, ".yarnrc")); address == "" && match != nil {
		address = match[1]
	}
	if address == "" {
		return nil, nil
	}
	e, err := b.npmRegistry(address)
	if err != nil {
		return nil, fmt.Errorf("the registry of Yarn 1: %w", err)
	}
	b.setenv("YARN_REGISTRY", e.url.String())
	return b.npmLogin(e, npm, address), nil
}

// berryRegistry and berrySettings are the parts of .yarnrc.yml that say where packages come from.
type berryRegistry struct {
	Server     string `yaml:"npmRegistryServer,omitempty"`
	Token      string `yaml:"npmAuthToken,omitempty"`
	Ident      string `yaml:"npmAuthIdent,omitempty"`
	AlwaysAuth string `yaml:"npmAlwaysAuth,omitempty"`
}

type berrySettings struct {
	Default    berryRegistry            `yaml:",inline"`
	Scopes     map[string]berryRegistry `yaml:"npmScopes,omitempty"`
	Registries map[string]berryRegistry `yaml:"npmRegistries,omitempty"`
	PlainHosts []string                 `yaml:"unsafeHttpWhitelist,omitempty"`
}

// berryInside is read after the project's file, as Yarn 2 and later look in every folder above.
const berryInside = "/.yarnrc.yml"

// yarnBerry passes on the caller's registries. Where .yarnrc.yml has none,
// npm's stand in: Berry's lock file names no registry.
func (b *builder) yarnBerry(npm map[string]string) error {
	var user berrySettings
	text := os.Expand(b.read(b.Home, ".yarnrc.yml"), func(ref string) string {
		name, fallback, _ := strings.Cut(ref, "-")
		return cmp.Or(b.getenv(strings.TrimSuffix(name, ":")), fallback)
	})
	if yaml.Unmarshal([]byte(text), &user) != nil {
		// The parser's own words may quote a token.
		return errors.New("~/.yarnrc.yml cannot be read; `yarn config` says why")
	}
	user.Default.Server = cmp.Or(b.getenv("YARN_NPM_REGISTRY_SERVER"), user.Default.Server, npm["registry"], "https://"+yarnRegistry)
	user.Default.Token = cmp.Or(b.getenv("YARN_NPM_AUTH_TOKEN"), user.Default.Token)
	for key, address := range npm {
		if scope, ok := strings.CutSuffix(key, ":registry"); ok && key[0] == '@' {
			setIfAbsent(&user.Scopes, scope[1:], berryRegistry{Server: address})
		}
	}
	inside := berrySettings{Scopes: map[string]berryRegistry{}}
	pass := func(r berryRegistry) (berryRegistry, error) {
		r.Server = cmp.Or(r.Server, user.Default.Server)
		e, err := b.npmRegistry(r.Server)
		if err != nil {
			return r, fmt.Errorf("a registry of Yarn's: %w", err)
		}
		if e.url.Scheme == "http" && !slices.Contains(inside.PlainHosts, e.url.Hostname()) {
			inside.PlainHosts = append(inside.PlainHosts, e.url.Hostname())
		}
		// A login that is filed under its registry goes to no other that the project names.
		server := strings.TrimRight(e.url.String(), "/")
		if login := b.berryLogin(e, r, user.Registries, npm); login.Token+login.Ident != "" {
			setIfAbsent(&inside.Registries, server, login)
		}
		return berryRegistry{Server: server}, nil
	}
	var err error
	if inside.Default, err = pass(user.Default); err != nil {
		return err
	}
	for _, scope := range slices.Sorted(maps.Keys(user.Scopes)) {
		if inside.Scopes[scope], err = pass(user.Scopes[scope]); err != nil {
			return err
		}
	}
	for _, server := range slices.Sorted(maps.Keys(user.Registries)) {
		if strings.HasPrefix(server, "//") {
			server = "https:" + server
		}
		if _, err := pass(berryRegistry{Server: server}); err != nil {
			return err
		}
	}
	data, err := yaml.Marshal(inside)
	b.file(berryInside, string(data))
	return err
}

// berryLogin returns the login for a registry, with a placeholder.
func (b *builder) berryLogin(e endpoint, r berryRegistry, logins map[string]berryRegistry, npm map[string]string) berryRegistry {
	address := strings.TrimRight(r.Server, "/")
	_, bare, _ := strings.Cut(address, ":")
	for _, key := range []string{address, address + "/", bare, bare + "/"} {
		if login, ok := logins[key]; ok && r.Token+r.Ident == "" {
			r = login
		}
	}
	if r.Token+r.Ident == "" {
		if r.Token, r.Ident = npmCredential(e, npm, address); r.Token+r.Ident != "" {
			r.AlwaysAuth = "true" // as npm does
		}
	} else if strings.Contains(r.Ident, ":") {
		r.Ident = base64.StdEncoding.EncodeToString([]byte(r.Ident))
	}
	inside := berryRegistry{AlwaysAuth: r.AlwaysAuth}
	if r.Token != "" {
		inside.Token = b.token(e, r.Token)
	} else if r.Ident != "" {
		inside.Ident = b.token(e, r.Ident)
	}
	return inside
}
