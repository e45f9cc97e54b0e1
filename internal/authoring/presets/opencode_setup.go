package presets

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// readOpencodeSettings merges the user's files in OpenCode's order, with the text of the files that they include.
func (s *setup) readOpencodeSettings() table {
	settings := table{}
	for _, host := range []string{
		s.in("config.json").host, s.in("opencode.json").host, s.in("opencode.jsonc").host, s.getenv("OPENCODE_CONFIG"),
	} {
		layer := s.readSettings(host, maxSettings)
		for key, value := range layer {
			layer[key] = s.include(value, filepath.Dir(host), key == "provider" || key == "mcp")
		}
		mergeInto(settings, layer)
	}
	return settings
}

var anInclusion = lazily(`\{file:([^}]+)\}`)

// include replaces each {file:PATH}. For a provider or an MCP server, that is how a key is kept out of the settings.
func (s *setup) include(value any, dir string, forKeys bool) any {
	switch value := value.(type) {
	case table:
		for key := range value {
			value[key] = s.include(value[key], dir, forKeys)
		}
	case []any:
		for i := range value {
			value[i] = s.include(value[i], dir, forKeys)
		}
	case string:
		return anInclusion().ReplaceAllStringFunc(value, func(inclusion string) string {
			host := s.locate(anInclusion().FindStringSubmatch(inclusion)[1]).host
			if !filepath.IsAbs(host) {
				host = filepath.Join(dir, host)
			}
			if forKeys {
				data, _ := project.ReadFile(s.follow(host), maxSettings)
				s.suspect(filepath.Base(host), strings.TrimSpace(string(data)))
				return strings.TrimSpace(string(data))
			}
			target := s.resolve(host)
			data, _ := project.ReadFile(target, maxSettings)
			text, _ := withoutKeys(data, host, target)
			return strings.TrimSpace(text)
		})
	}
	return value
}

func (s *setup) bringOpencodeSetup(settings, connected table) {
	settings["provider"] = only(tableAt(settings, "provider"), sortedKeys(connected)...)
	for id := range connected {
		remove(tableAt(settings, "provider", id, "options"), "apiKey", "baseURL", "headers")
	}
	servers := tableAt(settings, "mcp")
	remove(settings, "mcp", "server", "share", "autoshare", "enterprise")
	instructions, _ := settings["instructions"].([]any)
	for i, written := range instructions {
		if written, _ := written.(string); strings.HasPrefix(written, "~/") || filepath.IsAbs(written) { // others are the project's
			instructions[i] = s.bringFile(written)
		}
	}
	s.mcpServers("user", servers)
	if s.clean("opencode.json", settings); len(servers) > 0 {
		settings["mcp"] = servers
	}
	settings["$schema"] = opencodeSchema
	s.addSettings(s.in("opencode.json").inside, settings)
	if terminal := s.readSettings(s.in("tui.json").host, maxSettings); len(terminal) > 0 {
		s.addCleaned(s.in("tui.json").inside, terminal)
	}
	s.bring("AGENTS.md", "agent", "agents", "command", "commands", "mode", "modes", "themes")

	before := len(s.files)
	s.bring("plugin", "plugins", "tool", "tools")
	if plugins, _ := settings["plugin"].([]any); len(s.files) > before || len(plugins) > 0 {
		if s.bring("package.json"); !slices.Contains(s.policy.Use, "npm") {
			s.note("OpenCode installs packages for your plugins and tools, which needs --use npm")
		}
	} else {
		// Otherwise it fetches the plugins' library at each start, though nothing uses it.
		s.add(policy.SetupFile{Path: "~/" + s.in("node_modules/.keep").inside})
		locked := table{"dependencies": table{"@opencode-ai/plugin": "*"}}
		s.addSettings(s.in("package-lock.json").inside, table{"packages": table{"": locked}})
	}
	s.bring("skill", "skills")
	// It also reads these of other agents.
	for _, name := range []string{".claude/CLAUDE.md", ".claude/skills", ".agents/skills"} {
		s.bringEach(s.inHome(name))
	}
	s.finish()
}
