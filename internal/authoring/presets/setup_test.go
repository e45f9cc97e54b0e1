package presets

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// brought is a set-up as text: each file as PATH=CONTENT, the notes, each secret as NAME>HOSTS, and the policy.
// A script may prepare the caller's home. All that must stay out has "hunter2" in it.
func (s scene) brought(t *testing.T, script string, wants ...string) *policy.Policy {
	t.Helper()
	caller := s.caller(t)
	cmd := exec.Command("sh", "-ec", "mkdir -p home project; cd home; "+script)
	cmd.Dir = filepath.Dir(caller.Home)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	p, err := s.applyAs(t, caller)
	if err != nil {
		t.Fatal(err)
	}
	encoded, _ := json.Marshal(p)
	text := string(encoded) + "\n" + strings.Join(p.Filesystem.Setup.Notes, "\n")
	for _, file := range p.Filesystem.Setup.Files {
		text += fmt.Sprintf("\n%s=%.2000s", file.Path, file.Content)
	}
	for _, secret := range p.Secrets {
		text += fmt.Sprintf("\n%s>%s", strings.ReplaceAll(secret.Value, "hunter2", "H"), secret.Hosts)
	}
	for _, want := range append(wants, "!hunter2") {
		if absent, is := strings.CutPrefix(want, "!"); strings.Contains(text, absent) == is {
			t.Errorf("wanted %s in\n%s", want, text)
		}
	}
	return p
}

func TestLinksInASetup(t *testing.T) {
	scene{keys: "use: claude", files: map[string]string{
		"home/dotfiles/claude/skills/a/SKILL.md": "mine", "store/b.md": "stored", "project/skill/SKILL.md": "hunter2",
		"home/.ssh/notes.md": "hunter2", "home/vault/notes.md": "hunter2", "home/.zsh_history": "hunter2", "home/top.md": "hunter2",
		"home/dotfiles/claude/projects/x/1.md": "hunter2", "home/.claude.json": `{"userID": "hunter2"}`, "home/x/id_rsa": "hunter2",
		"state/runs/1.md": "hunter2", "elsewhere/c.md": "hunter2", "home/.codex/config.toml": "note = 'hunter2'",
	}}.brought(t, `ln -s dotfiles/claude .claude; ln -s vault .aws; ln -s ../elsewhere ../project/hop; cd .claude/skills; up=../../..
		ln -s ../$up/../store/b.md a/b.md; ln -s . a/loop; ln -s nowhere a/dangling; ln -s self a/self; mkfifo a/pipe
		ln -s $up/.ssh ssh; ln -s ../$up/.ssh/notes.md a/n.md; ln -s $up/vault vault; ln -s $up home; ln -s / root; ln -s ../projects/x old
		ln -s $up/.zsh_history h.md; ln -s $up/.claude.json j.md; ln -s $up/x/id_rsa k.md; ln -s /proc/self/environ e.md
		ln -s $up/../state/runs runs; ln -s $up/../project/skill planted; ln -s $up/../project/hop bent; ln -s $up/.codex/config.toml c.md`,
		"skills/a/SKILL.md=mine", "skills/a/b.md=stored", "!e.md=", "!loop/", "skills/bent stays out: it leads into the project")
}

func TestImports(t *testing.T) {
	scene{keys: "use: claude", files: map[string]string{
		"home/.claude/CLAUDE.md": "@a.md\r\n@~/my\\ notes/b.md#top @ROOT/shared/c.md `@~/d.md` me@~/d.md\n```\n@~/d.md\n```\n" +
			"@~/.ssh/config @~/app/.env @ROOT/project/own.md @missing.md @~",
		"home/.claude/a.md": "@CLAUDE.md @../e.md", "home/my notes/b.md": "B", "shared/c.md": "@f.md", "shared/f.md": "F", "home/e.md": "E",
		"home/d.md": "hunter2", "home/.ssh/config": "hunter2", "home/app/.env": "hunter2", "project/own.md": "hunter2",
	}}.brought(t, "", "~/.claude/a.md=", "~/my notes/b.md=B", "~/e.md=E", "/f.md=F", " @./../.glassroom/imports/",
		"/project/own.md @missing.md")
}

func TestLimitsOfASetup(t *testing.T) {
	scene{keys: "use: claude"}.brought(t, `mkdir -p .claude/skills; cd .claude/skills; mkdir -p a/node_modules/p b c/.git d/node_modules/p e
		for d in a b c d e; do echo $d >$d/SKILL.md; done; echo hunter2 >c/.git/log; echo P >d/node_modules/p/index.js
		truncate -s 9M c/video.mp4; for i in 1 2 3 4 5 6 7 8 9; do truncate -s 8M a/node_modules/p/$i b/$i; done
		cd e; seq 5001 | xargs touch`,
		"a/SKILL.md=a", "a/node_modules stays out", "skills/b stays out: a set-up is limited", "!b/SKILL.md", "c/SKILL.md=c",
		"video.mp4 stays out: it is over 8 MiB", "d/node_modules/p/index.js=P", "skills/e stays out")
}

func TestCredentialsInText(t *testing.T) {
	for _, text := range []string{
		`TOKEN=hunter2abc`, `password = "hunter2"`, `curl -H "Authorization: Bearer hunter2abc"`, `run --api-key hunter2abc`,
		`postgres://app:hunter2@db/x`, `key: 0123456789hunter2abcdef`, "ghp_hunter2" + strings.Repeat("a", 36),
		`{\"apiKey\": \"hunter2abc\"}`,
	} {
		if got := maskText(text, false); strings.Contains(got, "hunter2") {
			t.Errorf("%s stays", got)
		}
	}
	for _, text := range []string{
		`token = next_token2`, `TOKEN=$(cat ~/token2)`, `postgres://app:${PASSWORD}@db`, `key: "ctrl+f12"`, `max_tokens=100000`,
		`Basic utf8-handling`,
		`sha256: 0123456789abcdef0123456789abcdef`, `--token-file ./token2.txt`, `password: Optional2`, `http://localhost:8080/@scope`,
		"é token",
	} {
		if got := maskText(text, false); got != text {
			t.Errorf("%s became %s", text, got)
		}
	}
	scene{keys: "use: claude", env: []string{"DEPLOY_TOKEN=hunter2-of-the-shell"}, files: map[string]string{
		"home/.claude/CLAUDE.md": "Deploy with hunter2-of-the-shell or hunter2-of-settings.",
		"home/.claude/settings.json": "\ufeff" + `{"env": {"A_KEY": "hunter2-of-settings", "ANTHROPIC_MODEL": "claude-sonnet-4-5-20250929",
			"MAX_THINKING_TOKENS": "10000", "HTTPS_PROXY": "http://proxy.test", "DB": "mysql://a:hunter2@db"},
			"permissions": {"allow": ["Bash(PGPASSWORD=hunter2 psql:*)", "Bash(ls:*)"]}, "pluginConfigs": {"p": {"apiToken": "hunter2"}}}`,
	}}.brought(t, "", "Deploy with ***", "claude-sonnet-4-5-20250929", `"10000"`, "!proxy.test", "Bash(ls:*)", "--secret A_KEY@HOST")
}

func TestOnlyScriptsThatAreRunComeAlong(t *testing.T) {
	scene{keys: "use: claude", files: map[string]string{
		"home/bin/line": "#!/bin/sh\n", "home/my bin/hook.py": "H", "home/vars.sh": "hunter2", "home/deploy.sh": "hunter2",
		"home/data": "hunter2",
		"home/.claude/settings.json": `{"statusLine": {"command": ". ~/vars.sh; $HOME/bin/line <~/data"},
			"hooks": {"Stop": [{"hooks": [{"command": "python3 \"ROOT/home/my bin/hook.py\""}]}]},
			"permissions": {"deny": ["Read(~/deploy.sh)"]}}`,
	}}.brought(t, "", "~/bin/line=#!", "~/my bin/hook.py=H")
}

func TestMCPServers(t *testing.T) {
	for _, c := range []struct{ keys, server, wants string }{
		{"", `"url": "https://a.test/mcp?v=1&api_key=hunter2q", "headers": {"Authorization": "Bearer ${MINE}", "X-Team": "blue"}`,
			`Hq>[a.test:443]|H-of-the-shell>[a.test:443]|?v=1&api_key=${GLASSROOM_CLAUDE_|"blue"|needs --allow a.test|!"host":"a.test"`},
		{"network: {allow: [a.test]}", `"url": "https://me:hunter2u@a.test/mcp"`, "Hu>[a.test:443]|https://me:${GLASSROOM|!needs --allow"},
		{"network: {allow: [{host: a.test, inspect: false}]}", `"url": "https://a.test", "headers": {"X-Key": "hunter2"}`,
			leftOut + "|!>[a.test"},
		{"", `"url": "https://a.test/s/0123456789hunter2abc/mcp", "headers": {"X-Key": "hunter2"}`, "token in the path|!a.test"},
		{"", `"url": "https://a.test/${MINE}/mcp"`, "token in the path"},
		{"network: {unlisted: ask}", `"url": "http://localhost:3845/mcp"`, `add --allow host.glassroom.internal:3845|!127.0.0.1`},
		{"network: {forward: [3845]}", `"url": "http://localhost:3845/mcp"`, `"http://localhost:3845/mcp"|!127.0.0.1`},
		{"", `"url": "https://a.test", "headersHelper": "get hunter2"`, "a program of the host makes its headers"},
		{"", `"url": "https://a.test", "oauth": {"clientId": "me", "clientSecret": "hunter2"}`, `"clientId":"me"`},
		{"",
			`"command": "x", "env": {"JIRA_URL": "https://j.test", "JIRA_API_TOKEN": "hunter2j",
				"OPENAI_API_KEY": "hunter2o", "X": "${MINE}"}`,
			"Hj>[j.test:443]|!Ho>|!shell>|runs without its OPENAI_API_KEY"},
		{"", `"command": "x", "env": {"GITHUB_PAT": "ghp_hunter2"}`, "ghp_H>[api.github.com:443]"},
		{"", `"command": "x", "env": {"GITHUB_PAT": "ghp_hunter2", "GITHUB_HOST": "https://ghe.test"}`,
			"ghp_H>[ghe.test:443]|!api.github.com"},
		{"secrets: {A_TOKEN: {from: 'env:MINE', hosts: [a.test]}}", `"command": "x", "env": {"A_TOKEN": "hunter2"}`,
			`"A_TOKEN":"${A_TOKEN}"`},
		{"", `"command": "npx", "args": ["-y", "mcp-remote@1", "https://a.test/sse", "--header", "Authorization: Bearer hunter2b"]`,
			`Hb>[a.test:443]|"Authorization: Bearer ${GLASSROOM`},
		{"",
			`"command": "npx", "args": ["mcp-remote", "https://a.test", "--header", "Authorization:${AUTH}"],
				"env": {"AUTH": "Bearer hunter2b"}`,
			`Hb>[a.test:443]|"Authorization:Bearer ${GLASSROOM`},
		{"",
			`"command": "docker", "args": ["-e", "A_TOKEN", "-e", "B_TOKEN=hunter2", "--token=hunter2",
			"--key", "hunter2", "0123456789hunter2abc",
			"postgres://a:hunter2@db/app", "img@sha256:0123456789abcdef0123", "--no-auth", "--port", "8080", "${HOME}/data"]`,
			`"A_TOKEN","-e"|@db/app|img@sha256:0123456789abcdef0123|"--port","8080"|${HOME}/data`},
		{"", `"command": "sh", "args": ["-c", "A_TOKEN=hunter2 ~/bin/s.py --data ~/data.json"]`, "~/bin/s.py=S|--data ~/data.json"},
	} {
		scene{keys: "use: claude\n" + c.keys, env: []string{"MINE=hunter2-of-the-shell"}, files: map[string]string{
			"home/bin/s.py": "S", "home/data.json": "hunter2",
			"home/.claude.json": `{"projects": {"ROOT/project": {"mcpServers": {"s": {` + c.server + `}}, "history": ["hunter2"]},
				"ROOT/project/sub": {"mcpServers": {"hunter2": {}}}, "ROOT/other": {"mcpServers": {"hunter2": {}}}}}`,
		}}.brought(t, "", strings.Split(c.wants, "|")...)
	}
}

func TestClaudeCodesKeyInItsSettings(t *testing.T) {
	for settings, wants := range map[string]string{
		`{"env": {"ANTHROPIC_BASE_URL": "https://g.test", "ANTHROPIC_AUTH_TOKEN": "hunter2",
			"ANTHROPIC_CUSTOM_HEADERS": "X-Key: hunter2h"}}`: "" +
			"\nH>[g.test:443]|Hh>[g.test:443]|!api.anthropic.com",
		`{"apiKeyHelper": "echo 'hunter2'"}`:          "H>[api.anthropic.com:443]",
		`{"apiKeyHelper": "~/key"}`:                   `command:cd / |!project/bin`,
		`{"apiKeyHelper": "get --token hunter2"}`:     "apiKeyHelper is not run|login:claude",
		`{"apiKeyHelper": "sh ROOT/project/bin/key"}`: "apiKeyHelper is not run|!command:",
		`{"env": {"A": hunter2}}`:                     "settings.json stays out: it is not valid JSON",
	} {
		files := map[string]string{"home/.claude/settings.json": settings, "project/bin/key": ""}
		scene{keys: "use: claude", files: files}.brought(t, "", strings.Split(wants, "|")...)
	}
}

func TestThePolicysOwnFileWins(t *testing.T) {
	scene{keys: "use: claude\nfilesystem: {files: {~/.claude/CLAUDE.md: policy}}", files: map[string]string{
		"home/.claude/CLAUDE.md": "hunter2", "home/.claude/rules/a.md": "A",
	}}.brought(t, "", "rules/a.md=A")
}

func TestNoSetupComesWithoutAKeptHome(t *testing.T) {
	s := scene{keys: "use: [claude, codex, gemini-cli, opencode]", files: map[string]string{"home/.agents/skills/a/SKILL.md": "A"}}
	s.brought(t, "", "SKILL.md=A")
	caller := s.caller(t)
	caller.Project = ""
	if p, err := s.applyAs(t, caller); err != nil || len(p.Filesystem.Setup.Files) > 0 {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestOpenCodeProviders(t *testing.T) {
	s := scene{keys: "use: opencode", env: []string{"OPENAI_API_KEY=hunter2o", "GEMINI_API_KEY=hunter2g", "CORP=hunter2c",
		"OPENROUTER_API_KEY=hunter2r"}}
	s.files = map[string]string{
		"home/.local/share/opencode/auth.json": `{"anthropic": {"type": "oauth", "access": "hunter2"},
			"groq": {"type": "api", "key": "hunter2"}}`,
		"home/.config/opencode/opencode.json": `{"disabled_providers": ["openrouter"], "provider": {
			"corp": {"models": {"big": {}}, "options": {"baseURL": "https://corp.test/ai", "apiKey": "{env:CORP}",
				"headers": {"X-Key": "hunter2h"}}},
			"ollama": {"options": {"baseURL": "http://localhost:11434/v1", "apiKey": "ollama"}}}}`,
	}
	s.check(t, "+POST https://api.openai.com/v1/responses", "-POST https://api.openai.com/v1/files",
		"-POST https://api.anthropic.com/v1/messages",
		"+POST https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent",
		"+POST https://corp.test/ai/chat/completions",
		"-POST https://openrouter.ai/api/v1/chat/completions", "+POST http://host.glassroom.internal:11434/v1/chat/completions")
	s.brought(t, "", "Ho>[api.openai.com:443]", "Hc>[corp.test:443]", "Hh>[corp.test:443]", "!ollama>", `"big"`,
		"anthropic stays out: its login", "groq stays out: its address")
}

func TestOpenCodeProvidersOnOneHost(t *testing.T) {
	scene{keys: "use: opencode", files: map[string]string{"home/.config/opencode/opencode.json": `{"model": "openai/m"}`}, env: []string{
		"OPENAI_API_KEY=hunter2o", "OPENAI_BASE_URL=https://g.test/v1", "ANTHROPIC_API_KEY=hunter2a",
		"ANTHROPIC_BASE_URL=https://g.test/v1",
	}}.brought(t, "", "Ho>[g.test:443]", "!Ha>", "provider anthropic stays out")
}

func BenchmarkSetup(b *testing.B) {
	home := b.TempDir()
	text := slices.Repeat([]byte("Run `go test ./...`, and keep the token count under 4096 at https://example.com/v2.\n"), 100)
	for i := range 500 {
		file := fmt.Sprintf("%s/.claude/skills/%d/%d.md", home, i/10, i)
		if os.MkdirAll(filepath.Dir(file), 0o755) != nil || os.WriteFile(file, text, 0o644) != nil {
			b.Fatal("cannot write", file)
		}
	}
	for b.Loop() {
		p := policy.Default(policy.Standard)
		p.Use = []string{"claude"}
		if err := Apply(b.Context(), p, Caller{Home: home, Project: home + "/project"}); err != nil || len(p.Filesystem.Setup.Files) < 500 {
			b.Fatal(len(p.Filesystem.Setup.Files), err)
		}
	}
}
