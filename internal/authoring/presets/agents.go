package presets

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// claudeState skips the first-run login, which cannot be done inside, and takes
// the placeholder for a key that the user has accepted: Claude Code remembers a
// key by its last 20 characters, which all placeholders share.
const claudeState = `{"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["glassroomplaceholder"], "rejected": []}}
`

func claude(b *builder) error {
	b.keepHome()
	own, shell := b.readClaudeSetup(), b.Env
	b.Env = slices.Concat(shell, own.variables())
	defer func() {
		b.Env = shell
		own.bringAll() // last, since it leaves out the variables that the preset sets
	}()
	b.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
	b.setenv("DISABLE_AUTOUPDATER", "1")
	b.setenv("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1")
	b.file("~/.claude.json", claudeState)
	if onCloud, err := b.claudeOnCloud(shell); onCloud {
		return err
	}
	e, err := b.modelEndpoint(anthropicAPI)
	if err != nil {
		return err
	}
	// A login could also make API keys, and a key could upload files.
	reads := []string{"/api/hello", "/api/claude_code/*", "/api/claude_cli/bootstrap", "/api/oauth/profile", "/api/oauth/usage"}
	// Before each fetch, WebFetch asks Anthropic's own host about the domain, even
	// if the models are elsewhere. That is no reason to open a second host.
	if e.rule.Host == "api.anthropic.com" {
		reads = append(reads, "/api/web/domain_info")
	} else {
		b.file("/etc/claude-code/managed-settings.d/glassroom.json", `{"skipWebFetchPreflight": true}`+"\n")
	}
	b.narrow(e, anthropicAPI.posts, append(reads, anthropicAPI.reads...))
	own.bindKey(e)
	return nil
}

// sets reports whether the policy gives the sandbox a variable.
func (b *builder) sets(name string) bool {
	_, isSecret := b.policy.Secrets[name]
	return isSecret || b.policy.Env[name] != ""
}

// narrow limits an endpoint to posting to some paths below it, and reading others.
func (b *builder) narrow(e endpoint, posts, reads []string) {
	base := strings.TrimRight(e.url.EscapedPath(), "/")
	e.rule.Requests = slices.Concat(e.rule.Requests, requestsTo("POST", base, posts...), requestsTo("GET HEAD", base, reads...))
	b.allow(e.rule)
}

// keepHome gives the agent a home of its own for each project, so that nothing
// it learns or is fed in one reaches another.
func (b *builder) keepHome() {
	if b.policy.Home == "" && b.Project != "" {
		sum := sha256.Sum256([]byte(b.Project))
		b.policy.Home = fmt.Sprintf("%s-%x", b.preset, sum[:8])
	}
}
