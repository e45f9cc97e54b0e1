package presets

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// codexProvider is an entry under model_providers in Codex's config.toml.
type codexProvider struct {
	Name          string            `toml:"name"`
	Address       string            `toml:"base_url,omitempty"`
	KeyVariable   string            `toml:"env_key,omitempty"`
	Token         string            `toml:"experimental_bearer_token,omitempty"`
	UsesOpenAI    bool              `toml:"requires_openai_auth,omitempty"`
	Wire          string            `toml:"wire_api,omitempty"`
	WebSockets    bool              `toml:"supports_websockets,omitempty"`
	Search        bool              `toml:"supports_standalone_web_search,omitempty"`
	Retries       *int64            `toml:"request_max_retries,omitempty"`
	StreamRetries *int64            `toml:"stream_max_retries,omitempty"`
	IdleMillis    *int64            `toml:"stream_idle_timeout_ms,omitempty"`
	Query         map[string]string `toml:"query_params,omitempty"`
	Headers       map[string]string `toml:"http_headers,omitempty"`
	// HeaderVariables maps headers to the variables that contain their values.
	HeaderVariables map[string]string `toml:"env_http_headers,omitempty"`

	// Ways to log in that cannot be brokered.
	Command *struct{} `toml:"auth,omitempty"`
	AWS     *struct{} `toml:"aws,omitempty"`
	OAuth   *struct{} `toml:"gateway_oauth,omitempty"`
}

// codexLocalPorts are those of Codex's built-in providers on the host's loopback.
var codexLocalPorts = map[string]string{"ollama": "11434", "lmstudio": "1234"}

// codexProvider connects Codex to the provider that the caller chose. Its
// settings inside name that provider alone, with placeholders for its keys.
func (b *builder) codexProvider(host codexAuth, options codexOptions) (auth codexAuth, inside codexOptions, err error) {
	id := options.Provider
	provider, defined := options.Providers[id]
	if port, local := codexLocalPorts[id]; local {
		address := cmp.Or(b.getenv("CODEX_OSS_BASE_URL"), "http://localhost:"+cmp.Or(b.getenv("CODEX_OSS_PORT"), port)+"/v1")
		provider, defined = codexProvider{Name: id, Address: address}, true
		id = "host-" + id // a built-in provider cannot be given another address
	}
	switch {
	case provider.AWS != nil || id == "amazon-bedrock":
		return auth, inside, errors.New("its requests are signed for AWS, which cannot be brokered; choose another provider")
	case !defined:
		return auth, inside, errors.New("config.toml has no such entry under model_providers")
	case provider.Command != nil || provider.OAuth != nil:
		return auth, inside, errors.New("it fetches its own tokens, which cannot be brokered; give it an env_key instead")
	}

	var e endpoint
	provider.UsesOpenAI = provider.UsesOpenAI && provider.KeyVariable == "" && provider.Token == ""
	if provider.UsesOpenAI {
		options.Models = provider.Address
		auth, inside, e, err = b.codexOpenAI(host, options)
	} else if e, err = b.codexEndpoint(provider.Address, openaiAPI.address); err == nil {
		b.codexModels(e)
	}
	if err != nil {
		return auth, inside, err
	}
	provider.Address = b.address(e)
	if err := b.codexProviderKeys(e, &provider); err != nil {
		return auth, inside, err
	}
	// A provider has its own names for models, so the caller's choice goes with it.
	inside.Model, inside.Models, inside.Provider, inside.Providers = options.Model, "", id, map[string]codexProvider{id: provider}
	return auth, inside, nil
}

// codexProviderKeys puts placeholders in place of the provider's credentials.
func (b *builder) codexProviderKeys(e endpoint, provider *codexProvider) error {
	if name := provider.KeyVariable; name != "" && !b.sets(name) {
		if b.getenv(name) == "" {
			return fmt.Errorf("its key is in the variable %s, which is not set", name)
		}
		b.secret(name, e.bind("env:"+name))
	}
	if provider.Token != "" {
		provider.Token = b.token(e, provider.Token)
	}
	for header, name := range provider.HeaderVariables {
		if value := b.getenv(name); mayBeCredential(header+" "+name, value) && !b.sets(name) {
			b.secret(name, e.bind("env:"+name))
		} else {
			b.setenv(name, value)
		}
	}
	for _, pairs := range []map[string]string{provider.Headers, provider.Query} {
		for _, name := range slices.Sorted(maps.Keys(pairs)) {
			if mayBeCredential(name, pairs[name]) {
				pairs[name] = b.token(e, pairs[name])
			}
		}
	}
	return nil
}

// mayBeCredential errs towards yes. Treating every value so would mask a header's
// "true" or a version's date in all that the model writes.
func mayBeCredential(name, value string) bool {
	named := regexp.MustCompile(`(?i)key|token|auth|secret|cookie|pass|sig|cred|code`).MatchString(name)
	return len(value) >= 20 || named && len(value) >= 4
}

// codexEndpoint lets only an address that the caller chose be a private one.
func (b *builder) codexEndpoint(chosen, usual string) (endpoint, error) {
	e, err := b.endpoint(cmp.Or(chosen, usual))
	e.rule.Private = e.rule.Private && chosen != ""
	e.rule.API = policy.OpenAI
	return e, err
}
