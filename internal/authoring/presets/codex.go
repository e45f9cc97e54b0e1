package presets

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// codexConfig lies under whatever the user sets inside. Codex's own sandbox
// cannot be nested in this one.
const codexConfig = `sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
cli_auth_credentials_store = "file"
%s
[analytics]
enabled = false

[features]
apps = false
plugins = false
`

// codexOptions is what is taken from the caller's config.toml, and what stands for it inside.
type codexOptions struct {
	Models    string                   `toml:"openai_base_url,omitempty"`
	Account   string                   `toml:"chatgpt_base_url,omitempty"`
	Model     string                   `toml:"model,omitempty"`
	Provider  string                   `toml:"model_provider,omitempty"`
	Providers map[string]codexProvider `toml:"model_providers,omitempty"`
}

func (o codexOptions) ownProvider() bool { return o.Provider != "" && o.Provider != "openai" }

// codexAuth is Codex's auth.json.
type codexAuth struct {
	Mode        string       `json:"auth_mode,omitempty"`
	Key         string       `json:"OPENAI_API_KEY,omitempty"`
	Tokens      *codexTokens `json:"tokens,omitempty"`
	LastRefresh string       `json:"last_refresh,omitempty"`
}

type codexTokens struct {
	ID      string `json:"id_token"`
	Access  string `json:"access_token"`
	Refresh string `json:"refresh_token"`
	Account string `json:"account_id,omitempty"`
}

func codex(b *builder) error {
	b.keepHome()
	dir := b.codexDir()
	var host codexAuth
	_ = json.Unmarshal([]byte(b.read(dir, "auth.json")), &host) // what cannot be read is no login
	var options codexOptions
	if toml.Unmarshal([]byte(b.read(dir, "config.toml")), &options) != nil {
		return fmt.Errorf("config.toml in %s cannot be read; fix it until codex accepts it", dir)
	}

	var auth codexAuth
	var inside codexOptions
	var err error
	if !options.ownProvider() {
		if auth, inside, _, err = b.codexOpenAI(host, options); err != nil {
			return err
		}
	} else if auth, inside, err = b.codexProvider(host, options); err != nil {
		return fmt.Errorf("model_provider %q: %w", options.Provider, err)
	}
	settings, err := toml.Marshal(inside)
	if err != nil {
		return err
	}
	b.bringCodexSetup(fmt.Sprintf(codexConfig, settings))
	if auth != (codexAuth{}) {
		text, _ := json.Marshal(auth) // strings always marshal
		b.file("~/.codex/auth.json", string(text))
	}
	return nil
}

// codexOpenAI connects Codex with the caller's OpenAI credential. As on the
// host, a stored login wins over OPENAI_API_KEY.
func (b *builder) codexOpenAI(host codexAuth, options codexOptions) (auth codexAuth, inside codexOptions, models endpoint, err error) {
	if host.Tokens != nil && host.Mode != "apikey" && !b.sets("OPENAI_API_KEY") && b.getenv("CODEX_API_KEY") == "" {
		return b.codexLogin(host, options)
	}
	return b.codexKey(host, options)
}

func (b *builder) codexModels(e endpoint) {
	posts := []string{"/responses/**", "/memories/**", "/alpha/search", "/images/generations", "/images/edits"}
	// Responses are also fetched over a WebSocket, which starts as a GET.
	b.narrow(e, posts, []string{"/responses", "/models/**"})
}

func (b *builder) codexKey(host codexAuth, options codexOptions) (auth codexAuth, inside codexOptions, e endpoint, err error) {
	const name = "OPENAI_API_KEY"
	if !options.ownProvider() && (b.sets(openaiAPI.baseVariable) || b.getenv(openaiAPI.baseVariable) != "") {
		e, err = b.modelEndpoint(openaiAPI)
	} else {
		e, err = b.codexEndpoint(options.Models, openaiAPI.address)
	}
	if err != nil {
		return auth, inside, e, err
	}
	b.codexModels(e)
	switch {
	case b.getenv("CODEX_API_KEY") != "":
		b.secret(name, e.bind("env:CODEX_API_KEY"))
	case host.Key != "":
		stored := e.bind(policy.FromValue)
		stored.Value = host.Key
		b.secret(name, stored)
	case b.getenv(name) != "":
		b.secret(name, e.bind("env:"+name))
	}
	if _, bound := b.policy.Secrets[name]; bound {
		auth = codexAuth{Mode: "apikey", Key: policy.SecretRef(name)}
	}
	return auth, codexOptions{Models: e.url.String()}, e, nil
}

// codexLogin takes its addresses from Codex's own settings alone: OPENAI_BASE_URL
// may name somebody else's server, which must not get the login.
func (b *builder) codexLogin(host codexAuth, options codexOptions) (auth codexAuth, inside codexOptions, models endpoint, err error) {
	const name = "GLASSROOM_CODEX_LOGIN"
	account, err := b.endpoint(cmp.Or(options.Account, "https://chatgpt.com/backend-api/"))
	if err != nil {
		return auth, inside, models, fmt.Errorf("chatgpt_base_url: %w", err)
	}
	models, err = b.codexEndpoint(options.Models, "https://chatgpt.com/backend-api/codex")
	if err != nil {
		return auth, inside, models, fmt.Errorf("openai_base_url: %w", err)
	}
	account.rule.Private = account.rule.Private && options.Account != ""
	// The same login opens the user's conversations on chatgpt.com.
	b.narrow(account, nil, []string{"/wham/usage", "/wham/accounts/check", "/wham/config/**", "/wham/settings/user"})
	b.codexModels(models)
	login := models.bind("login:codex")
	if other := account.bind("").Hosts[0]; other != login.Hosts[0] {
		login.Hosts = append(login.Hosts, other)
	}
	b.secret(name, login)

	// The ID token's claims say which plan and account it is. Without its
	// signature it proves nothing.
	_, claims, _ := strings.Cut(host.Tokens.ID, ".")
	claims, _, _ = strings.Cut(claims, ".")
	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + cmp.Or(claims, "e30") + ".bm9uZQ"
	auth = codexAuth{
		Mode:        "chatgpt",
		Tokens:      &codexTokens{ID: unsigned, Access: policy.SecretRef(name), Refresh: "refreshed-outside", Account: host.Tokens.Account},
		LastRefresh: "2999-01-01T00:00:00Z", // so that Codex never tries
	}
	return auth, codexOptions{Models: models.url.String(), Account: account.url.String()}, models, nil
}
