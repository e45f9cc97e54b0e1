package presets

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func (c Caller) claudeDir() string {
	return cmp.Or(c.getenv("CLAUDE_CONFIG_DIR"), filepath.Join(c.Home, ".claude"))
}

// claudeKeys are Claude Code's credentials, in its own order of preference.
var claudeKeys = []string{"ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", claudeLogin}

const (
	claudeLogin   = "CLAUDE_CODE_OAUTH_TOKEN"
	claudeHeaders = "ANTHROPIC_CUSTOM_HEADERS"
)

// hostVariable matches the variables that describe the host's network or folders, or switch telemetry on.
var hostVariable = lazily(`(?i)^((https?|all|no)_proxy|NODE_EXTRA_CA_CERTS|SSL_CERT_\w+|CLAUDE_CONFIG_DIR|` +
	`CLAUDE_CODE_(ENABLE_TELEMETRY|CLIENT_\w+|TMPDIR)|OTEL_\w+)$`)

// claudeSetup is the caller's set-up for Claude Code.
type claudeSetup struct {
	*setup
	settings table
}

func (b *builder) readClaudeSetup() claudeSetup {
	s := claudeSetup{setup: b.newSetup(b.claudeDir(), ".claude", "${%s}"), settings: table{}}
	if b.bringsSetup() {
		s.settings = s.readSettings(s.in("settings.json").host, maxSettings)
	}
	return s
}

// variables are those of the settings, which in Claude Code win over the shell's.
func (s claudeSetup) variables() (pairs []string) {
	env := tableAt(s.settings, "env")
	for _, name := range sortedKeys(env) {
		if strings.HasPrefix(name, "ANTHROPIC_") || strings.HasPrefix(name, "CLAUDE_CODE_") {
			pairs = append(pairs, fmt.Sprint(name, "=", env[name]))
		}
	}
	return pairs
}

// bindKey binds the credential that Claude Code would use on the host.
func (s claudeSetup) bindKey(e endpoint) {
	s.bindHeaders(e)
	if slices.ContainsFunc(claudeKeys, s.sets) {
		return
	}
	for _, name := range claudeKeys {
		if name == claudeLogin && s.bindHelper(e) {
			return
		}
		secret := e.bind("env:" + name)
		if secret.Value = textAt(tableAt(s.settings, "env"), name); secret.Value != "" {
			secret.From = policy.FromValue
		}
		if s.getenv(name) != "" {
			s.secret(name, secret)
			return
		}
	}
	login := e.bind("login:claude")
	login.Optional = true
	s.secret(claudeLogin, login)
}

var echoedKey = lazily(`^(?:echo|printf)(?: -n)? +["']?([\w.+/=~-]+)["']?$`)

// bindHelper has the settings' apiKeyHelper run on the host, away from the project. Inside, another prints the placeholder.
func (s claudeSetup) bindHelper(e endpoint) bool {
	const name = "GLASSROOM_CLAUDE_KEY"
	helper := strings.TrimSpace(textAt(s.settings, "apiKeyHelper"))
	if helper == "" {
		return false
	}
	secret := e.bind("command:cd / && PATH=" + plain.ShellWord(strings.Join(s.path(), ":")) + " && " + helper)
	planted := slices.ContainsFunc(aPath().FindAllString(helper, -1), func(word string) bool {
		host := s.locate(strings.NewReplacer(`"`, "", "'", "").Replace(word)).host
		return isFile(host) && s.follow(host) == ""
	})
	if m := echoedKey().FindStringSubmatch(helper); m != nil {
		secret.From, secret.Value = policy.FromValue, m[1]
	} else if planted || maskText(helper, true) != helper {
		// The command would be stored with the run's policy.
		s.note("apiKeyHelper is not run: it has a credential in it, or is in the project; move it to a script in your home")
		return false
	}
	s.secret(name, secret)
	s.file("/etc/claude-code/managed-settings.d/glassroom-key.json", `{"apiKeyHelper": "echo $`+name+`"}`+"\n")
	return true
}

// bindHeaders passes on the headers that a company's gateway asks for, one a line.
func (s claudeSetup) bindHeaders(e endpoint) {
	var lines []string
	for line := range strings.Lines(textAt(tableAt(s.settings, "env"), claudeHeaders)) {
		name, value, _ := strings.Cut(line, ":")
		if value = strings.TrimSpace(value); isCredential(name, value) {
			value = s.token(e, value)
		}
		if value != "" {
			lines = append(lines, name+": "+value)
		}
	}
	s.setenv(claudeHeaders, strings.Join(lines, "\n"))
}

func (s claudeSetup) bringAll() {
	if !s.bringsSetup() {
		return
	}
	s.bring("CLAUDE.md", "rules", "keybindings.json", "agents", "commands", "output-styles", "themes", "hooks", "scripts")
	s.bringImports("CLAUDE.md", "rules")
	s.bringState()
	plugins := s.installedPlugins()

	// These log in or wall off, which is done outside.
	remove(s.settings, "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper",
		"forceLoginMethod", "forceLoginOrgUUID", "sandbox", "extraKnownMarketplaces")
	env := tableAt(s.settings, "env")
	for name := range env {
		if slices.Contains(claudeKeys, name) {
			s.known = append(s.known, textAt(env, name))
		}
		if s.sets(name) || slices.Contains(claudeKeys, name) || hostVariable().MatchString(name) {
			delete(env, name)
		}
	}
	s.addCleaned(".claude/settings.json", s.settings)
	s.bring("skills")
	s.bringPlugins(plugins)
	s.finish()
}

// bringState takes preferences and MCP servers from the file that also has the account and every project's history.
func (s claudeSetup) bringState() {
	host := s.readSettings(filepath.Join(cmp.Or(s.getenv("CLAUDE_CONFIG_DIR"), s.Home), ".claude.json"), maxState)
	state := only(host, "theme", "editorMode", "verbose", "autoCompactEnabled", "preferredNotifChannel", "mcpServers")
	s.mcpServers("user", tableAt(state, "mcpServers"))
	own := only(tableAt(host, "projects", s.Project),
		"mcpServers", "disabledMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers", "hasTrustDialogAccepted")
	if own["hasTrustDialogAccepted"] != true {
		delete(own, "hasTrustDialogAccepted") // or it would undo the answer given inside
	}
	if s.mcpServers("project", tableAt(own, "mcpServers")); len(own) > 0 {
		state["projects"] = table{s.Project: own}
	}
	s.addSettings(".claude.json", state)
}
