package presets

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func (c Caller) codexDir() string {
	return cmp.Or(c.getenv("CODEX_HOME"), filepath.Join(c.Home, ".codex"))
}

const codexSystemFile = "/etc/codex/config.toml"

// codexHostKeys are the settings that the preset decides, or that are about the host.
var codexHostKeys = strings.Fields(`model_provider model_providers openai_base_url chatgpt_base_url oss_provider
	sandbox_mode sandbox_workspace_write default_permissions permissions cli_auth_credentials_store mcp_oauth_credentials_store
	forced_login_method forced_chatgpt_workspace_id check_for_update_on_startup analytics otel apps plugins marketplaces
	log_dir sqlite_home profile profiles mcp_servers`)

// bringCodexSetup takes the text of the preset's own settings, which are made for each run.
// MCP servers go there too, since Codex does not expand variables in them.
func (b *builder) bringCodexSetup(system string) {
	if !b.bringsSetup() {
		b.file(codexSystemFile, system)
		return
	}
	s := b.newSetup(b.codexDir(), ".codex", secretVariable)
	settings := s.readSettings(s.in("config.toml").host, maxSettings)
	provider, servers := cmp.Or(textAt(settings, "model_provider"), "openai"), tableAt(settings, "mcp_servers")
	for name := range servers {
		s.inlineCodexVariables(tableAt(servers, name))
	}
	if s.mcpServers("user", servers); len(servers) == 0 {
		b.file(codexSystemFile, system)
	} else {
		system += "\n" + encodeSettings(codexSystemFile, table{"mcp_servers": servers})
		s.add(policy.SetupFile{Path: codexSystemFile, Content: system})
	}
	s.addCodexSettings("config.toml", settings)

	profiles, _ := filepath.Glob(s.in("*.config.toml").host) // a folder with a bracket in its name has none
	for _, host := range profiles {
		profile := s.readSettings(host, maxSettings)
		if cmp.Or(textAt(profile, "model_provider"), provider) != provider || profile["mcp_servers"] != nil {
			s.leaveOut(host, "a profile cannot bring a provider or MCP servers of its own")
		} else {
			s.addCodexSettings(filepath.Base(host), profile)
		}
	}
	if hooks := s.readSettings(s.in("hooks.json").host, maxSettings); len(hooks) > 0 {
		s.addCleaned(".codex/hooks.json", hooks)
	}
	s.bring("AGENTS.md", "AGENTS.override.md", "rules", "prompts", "agents", "themes", "hooks", "scripts", "skills")
	s.bringEach(s.inHome(".agents/skills"))
	s.finish()
}

func (s *setup) addCodexSettings(name string, settings table) {
	remove(settings, codexHostKeys...)
	remove(tableAt(settings, "features"), "apps", "plugins")
	if settings["projects"] != nil {
		settings["projects"] = only(tableAt(settings, "projects"), s.Project)
	}
	trusted := tableAt(settings, "hooks", "state")
	for hook := range trusted {
		if !strings.HasPrefix(hook, s.dir+"/") && !strings.HasPrefix(hook, s.Project+"/.codex/") {
			delete(trusted, hook)
		}
	}
	bring := func(in table, key string) {
		if written := textAt(in, key); written != "" {
			in[key] = s.bringFile(written)
		}
	}
	for _, key := range []string{"model_instructions_file", "experimental_compact_prompt_file", "model_catalog_json"} {
		bring(settings, key)
	}
	for role := range tableAt(settings, "agents") {
		bring(tableAt(settings, "agents", role), "config_file")
	}
	s.addCleaned(s.in(name).inside, settings)
}

// inlineCodexVariables puts the caller's values for the variables that a server names and that the sandbox will not have.
func (s *setup) inlineCodexVariables(server table) {
	put := func(key, name, variable, prefix string) bool {
		if s.getenv(variable) == "" || s.userSets(variable) {
			return false
		}
		if tableAt(server, key) == nil {
			server[key] = table{}
		}
		tableAt(server, key)[name] = prefix + "${" + variable + "}"
		return true
	}
	if put("http_headers", "Authorization", textAt(server, "bearer_token_env_var"), "Bearer ") {
		delete(server, "bearer_token_env_var")
	}
	headers := tableAt(server, "env_http_headers")
	for header := range headers {
		if put("http_headers", header, textAt(headers, header), "") {
			delete(headers, header)
		}
	}
	passed, _ := server["env_vars"].([]any)
	for _, name := range passed {
		if name, _ := name.(string); !slices.Contains(sandboxVariables, name) {
			put("env", name, name, "")
		}
	}
}
