package presets

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path/filepath"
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

// codexOptions is what is taken from the caller's config.toml.
type codexOptions struct {
	Models  string `toml:"openai_base_url"`
	Account string `toml:"chatgpt_base_url"`
}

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
	dir := cmp.Or(b.getenv("CODEX_HOME"), filepath.Join(b.Home, ".codex"))
	var host codexAuth
	_ = json.Unmarshal([]byte(b.read(dir, "auth.json")), &host) // what cannot be read is no login
	var options codexOptions
	if toml.Unmarshal([]byte(b.read(dir, "config.toml")), &options) != nil {
		return fmt.Errorf("config.toml in %s cannot be read; mend it until codex accepts it", dir)
	}

	// As on the host, a stored login wins over OPENAI_API_KEY.
	login := host.Tokens != nil && host.Mode != "apikey" && !b.sets("OPENAI_API_KEY") && b.getenv("CODEX_API_KEY") == ""
	connect := b.codexKey
	if login {
		connect = b.codexLogin
	}
	inside, addresses, err := connect(host, options)
	if err != nil {
		return err
	}
	b.file("/etc/codex/config.toml", fmt.Sprintf(codexConfig, addresses))
	if inside != (codexAuth{}) {
		text, _ := json.Marshal(inside) // strings always marshal
		b.file("~/.codex/auth.json", string(text))
	}
	return nil
}

func (b *builder) codexModels(e endpoint) {
	e.rule.API = policy.OpenAI
	// Responses are also fetched over a WebSocket, which starts as a GET.
	b.narrow(e, []string{"/responses/**", "/memories/**", "/alpha/search"}, []string{"/responses", "/models/**"})
}

func (b *builder) codexKey(host codexAuth, options codexOptions) (inside codexAuth, addresses string, err error) {
	const name = "OPENAI_API_KEY"
	e, err := b.modelEndpoint(modelAPI{api: policy.OpenAI, address: cmp.Or(options.Models, "https://api.openai.com/v1"), baseVariable: "OPENAI_BASE_URL"})
	if err != nil {
		return inside, "", err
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
		inside = codexAuth{Mode: "apikey", Key: policy.SecretRef(name)}
	}
	return inside, fmt.Sprintf("openai_base_url = %q\n", e.url.String()), nil
}

// codexLogin takes its addresses from Codex's own settings alone: OPENAI_BASE_URL
// may name somebody else's server, which must not get the login.
func (b *builder) codexLogin(host codexAuth, options codexOptions) (inside codexAuth, addresses string, err error) {
	const name = "GLASSROOM_CODEX_LOGIN"
	account, err := b.endpoint(cmp.Or(options.Account, "https://chatgpt.com/backend-api/"))
	if err != nil {
		return inside, "", fmt.Errorf("chatgpt_base_url: %w", err)
	}
	models, err := b.endpoint(cmp.Or(options.Models, "https://chatgpt.com/backend-api/codex"))
	if err != nil {
		return inside, "", fmt.Errorf("openai_base_url: %w", err)
	}
	account.rule.Private = account.rule.Private && options.Account != ""
	models.rule.Private = models.rule.Private && options.Models != ""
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
	inside = codexAuth{
		Mode:        "chatgpt",
		Tokens:      &codexTokens{ID: unsigned, Access: policy.SecretRef(name), Refresh: "refreshed-outside", Account: host.Tokens.Account},
		LastRefresh: "2999-01-01T00:00:00Z", // so that Codex never tries
	}
	return inside, fmt.Sprintf("openai_base_url = %q\nchatgpt_base_url = %q\n", models.url.String(), account.url.String()), nil
}
