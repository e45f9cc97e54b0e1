package presets

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func (c Caller) geminiDir() string {
	return filepath.Join(cmp.Or(c.getenv("GEMINI_CLI_HOME"), c.Home), ".gemini")
}

// geminiSettings lie over the user's, in the same file: Gemini CLI reads no system file that root does not own.
// Its own sandbox cannot be nested in this one.
func geminiSettings() table {
	return table{
		"general":   table{"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
		"privacy":   table{"usageStatisticsEnabled": false},
		"telemetry": table{"enabled": false},
		"tools":     table{"sandbox": false},
		"security":  table{"toolSandboxing": false, "auth": table{"selectedType": "gemini-api-key"}},
	}
}

func geminiCLI(b *builder) error {
	const key = "GEMINI_API_KEY"
	b.keepHome()
	s := b.newSetup(b.geminiDir(), ".gemini", "${%s}")
	// The shell's variables win over those in Gemini CLI's own file.
	shell, stored := b.Caller, map[string]string{}
	settings(stored, strings.ReplaceAll(b.read(s.dir, ".env"), "export ", ""))
	defer func() { b.Caller = shell }()
	b.Env = nil
	for name, value := range stored {
		value, _, _ = strings.Cut(value, " #")
		b.Env = append(b.Env, name+"="+strings.Trim(value, `"' `))
	}
	b.Env = append(b.Env, shell.Env...)

	e, err := b.modelEndpoint(geminiAPI)
	if err != nil {
		return err
	}
	b.narrow(e, geminiAPI.posts, geminiAPI.reads)
	b.setenv("GEMINI_MODEL", b.getenv("GEMINI_MODEL"))
	b.setenv("GEMINI_SANDBOX", "false")
	switch secret := e.bind("env:" + key); {
	case shell.getenv(key) != "":
		b.secret(key, secret)
	case b.getenv(key) != "":
		secret.From, secret.Value = policy.FromValue, b.getenv(key)
		b.secret(key, secret)
	case !b.sets(key):
		s.note("no %s is set, and a Google login does not work inside", key)
	}
	if b.bringsSetup() {
		s.bringGeminiSetup()
	} else {
		b.file("~/.gemini/settings.json", encodeSettings("settings.json", geminiSettings()))
	}
	return nil
}

func (s *setup) bringGeminiSetup() {
	settings := s.readSettings(s.in("settings.json").host, maxSettings)
	servers := tableAt(settings, "mcpServers")
	remove(settings, "mcpServers", "telemetry")
	remove(tableAt(settings, "security"), "auth")
	remove(tableAt(settings, "context"), "includeDirectories")
	instructions := []string{"GEMINI.md", textAt(tableAt(settings, "context"), "fileName")}
	others, _ := tableAt(settings, "context")["fileName"].([]any)
	for _, name := range others {
		name, _ := name.(string)
		instructions = append(instructions, name)
	}
	instructions = slices.DeleteFunc(instructions, func(name string) bool { return filepath.Ext(name) != ".md" || !filepath.IsLocal(name) })
	s.mcpServers("user", servers)
	if s.clean("settings.json", settings); len(servers) > 0 {
		settings["mcpServers"] = servers
	}
	mergeInto(settings, geminiSettings())
	s.addSettings(".gemini/settings.json", settings)

	// The nearest folder decides. Only the answer for this project comes along.
	trusted := s.readSettings(s.in("trustedFolders.json").host, maxSettings)
	for _, folder := range slices.SortedStableFunc(slices.Values(sortedKeys(trusted)), func(a, b string) int { return len(a) - len(b) }) {
		level, covers := textAt(trusted, folder), folder
		if level == "TRUST_PARENT" {
			level, covers = "TRUST_FOLDER", filepath.Dir(folder)
		}
		if project.Contains(covers, s.Project) {
			s.addSettings(".gemini/trustedFolders.json", table{s.Project: level})
		}
	}
	s.bring(instructions...)
	s.bringImports(instructions...)
	s.bring("keybindings.json", "mcp-server-enablement.json", "policies", "commands", "agents", "hooks", "scripts", "skills")
	s.bringEach(s.inHome(".agents/skills"))
	s.finish()
}
