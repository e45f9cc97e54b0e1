package presets

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// opencodeProvider is a provider that OpenCode knows without settings.
type opencodeProvider struct {
	service modelAPI
	// address has the API's version in it, as the AI SDK expects.
	address, baseVariable string
	keys                  []string
}

func opencodeProviders() map[string]opencodeProvider {
	return map[string]opencodeProvider{
		"anthropic":  {anthropicAPI, anthropicAPI.address + "/v1", "ANTHROPIC_BASE_URL", []string{"ANTHROPIC_API_KEY"}},
		"openai":     {openaiAPI, openaiAPI.address, "OPENAI_BASE_URL", []string{"OPENAI_API_KEY"}},
		"google":     {geminiAPI, geminiAPI.address + "/v1beta", "", []string{"GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"}},
		"openrouter": {openaiAPI, "https://openrouter.ai/api/v1", "", []string{"OPENROUTER_API_KEY"}},
	}
}

func opencode(b *builder) error {
	b.keepHome()
	for _, name := range []string{"AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"} {
		b.setenv("OPENCODE_DISABLE_"+name, "1")
	}
	s := b.newSetup(filepath.Join(b.configHome(), "opencode"), ".config/opencode", "{env:%s}")
	settings := s.readOpencodeSettings()
	logins := s.readSettings(filepath.Join(b.dataHome(), "opencode/auth.json"), maxSettings)
	ids := slices.Concat(slices.Collect(maps.Keys(opencodeProviders())), sortedKeys(logins), sortedKeys(tableAt(settings, "provider")))
	slices.Sort(ids)
	enabled, limited := settings["enabled_providers"].([]any)
	disabled, _ := settings["disabled_providers"].([]any)
	// The chosen model's provider goes first, since it gets a host that two share.
	if chosen, _, _ := strings.Cut(textAt(settings, "model"), "/"); chosen != "" {
		ids = slices.Insert(ids, 0, chosen)
	}
	providers := table{}
	for i, id := range ids {
		if slices.Contains(ids[:i], id) || limited && !slices.Contains(enabled, any(id)) || slices.Contains(disabled, any(id)) {
			continue
		}
		options, err := s.connectOpencode(id, tableAt(settings, "provider", id), tableAt(logins, id))
		if err != nil {
			s.note("provider %s stays out: %v", id, err)
		} else if options != nil {
			providers[id] = table{"options": options}
		}
	}
	if len(providers) == 0 {
		s.note("no provider has a key; export one, such as ANTHROPIC_API_KEY, or store it with `opencode auth login`")
	}
	// This file lies over the user's and the project's.
	const managed = "/etc/opencode/opencode.json"
	b.file(managed, encodeSettings(managed, table{
		"$schema": opencodeSchema, "share": "disabled", "provider": providers,
		"enabled_providers": append([]string{}, sortedKeys(providers)...),
	}))
	if b.bringsSetup() {
		s.bringOpencodeSetup(settings, providers)
	}
	return nil
}

// opencodeSchema keeps OpenCode from rewriting a file to add it.
const opencodeSchema = "https://opencode.ai/config.json"

// connectOpencode allows a provider's model calls, and returns the options that lead there. It returns none for one that is not in use.
func (s *setup) connectOpencode(id string, entry, login table) (table, error) {
	provider, builtIn := opencodeProviders()[id]
	if !builtIn {
		provider.service = openaiAPI
	}
	switch textAt(entry, "npm") {
	case "@ai-sdk/anthropic":
		provider.service = anthropicAPI
	case "@ai-sdk/google":
		provider.service = geminiAPI
	}
	options := tableAt(entry, "options")
	chosen := cmp.Or(s.expand(textAt(options, "baseURL")), textAt(entry, "api"))
	key := s.expand(textAt(options, "apiKey"))
	if isReference(key) {
		m := aReference().FindStringSubmatch(key)
		provider.keys, key = []string{cmp.Or(m[1], m[3], m[4])}, ""
	}
	if i := slices.IndexFunc(provider.keys, s.userSets); i >= 0 && key == "" {
		key = "{env:" + provider.keys[i] + "}"
	}
	key = cmp.Or(key, textAt(login, "key"), s.getenv(provider.keys...))
	switch {
	case key == "" && login != nil:
		return nil, errors.New("its login does not work inside; give it an API key")
	case chosen == "" && !builtIn:
		return nil, errors.New("its address is not known; set its options.baseURL")
	case key == "" && chosen == "":
		return nil, nil
	}
	chosen = cmp.Or(chosen, s.getenv(provider.baseVariable))
	e, err := s.endpoint(cmp.Or(chosen, provider.address))
	if err != nil {
		return nil, err
	}
	e.rule.Private, e.rule.API = e.rule.Private && chosen != "", provider.service.api
	if slices.ContainsFunc(s.policy.Network.Allow, func(rule policy.HostRule) bool {
		return rule.Target() == e.rule.Target() && rule.API != "" && rule.API != e.rule.API
	}) {
		return nil, fmt.Errorf("%s is already metered as another kind of API", e.rule.Target())
	}
	s.narrow(e, withoutVersion(provider.service.posts), withoutVersion(provider.service.reads))

	inside, headers := table{"baseURL": s.address(e)}, tableAt(options, "headers")
	// A local server takes any word for a key, and a secret's value is masked in all that the model writes.
	const shortest = 12
	if isDummy := len(key) < shortest && e.moved; key != "" && (isReference(key) || isDummy) {
		inside["apiKey"] = key
	} else if key != "" {
		inside["apiKey"] = s.token(e, key)
	}
	for _, name := range sortedKeys(headers) {
		value := s.expand(textAt(headers, name))
		if scheme := authScheme().FindString(value); s.isSecret(name, value) {
			value = scheme + s.token(e, value[len(scheme):])
		}
		headers[name], inside["headers"] = value, headers
	}
	return inside, nil
}

// withoutVersion makes an API's paths fit an address that ends in the version.
func withoutVersion(paths []string) (short []string) {
	for _, path := range paths {
		short = append(short, strings.TrimPrefix(strings.TrimPrefix(path, "/v1*"), "/v1"))
	}
	return short
}
