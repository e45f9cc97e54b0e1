package presets

import (
	"strings"
	"testing"
)

// The paths are those in the vendors' JavaScript SDKs.
func TestModelPresetsOpenCallsAndNoStores(t *testing.T) {
	for address, requests := range map[string][]string{
		"https://api.anthropic.com": {
			"+POST /v1/messages?beta=true", "+POST /v1/messages/count_tokens", "+GET /v1/models",
			"-POST /v1/files", "-GET /v1/files", "-POST /v1/messages/batches", "-POST /v1/skills", "-POST /v1/memory_stores", "-POST /v1/sessions",
		},
		"https://api.openai.com": {
			"+POST /v1/responses", "+GET /v1/responses", "+GET /v1/responses/resp_1", "+POST /v1/chat/completions", "+POST /v1/images/edits",
			"-POST /v1/files", "-GET /v1/files/f/content", "-POST /v1/uploads", "-POST /v1/vector_stores", "-POST /v1/conversations",
			"-POST /v1/containers/c/files", "-POST /v1/batches", "-GET /v1/chat/completions", "-POST /v1/responses/../files",
		},
		"https://generativelanguage.googleapis.com": {
			"+POST /v1beta/models/m:streamGenerateContent?alt=sse", "+POST /v1/models/m:countTokens",
			"+POST /v1beta/interactions", "+GET /v1beta/models",
			"-POST /upload/v1beta/files", "-POST /v1beta/files:register", "-POST /v1beta/cachedContents", "-POST /v1beta/fileSearchStores",
			"-POST /v1beta/models/m:batchGenerateContent", "-POST /v1beta/tunedModels", "-POST /v1beta/openai/files",
		},
	} {
		for i, request := range requests {
			requests[i] = strings.Replace(request, " ", " "+address, 1)
		}
		scene{keys: "use: [anthropic, openai, gemini]"}.check(t, requests...)
	}
}

func TestARuleOpensAStore(t *testing.T) {
	scene{keys: "use: openai\nnetwork: {allow: [{host: api.openai.com, requests: [{method: POST, path: /v1/files}]}]}"}.check(t,
		"+POST https://api.openai.com/v1/files", "+POST https://api.openai.com/v1/responses", "-POST https://api.openai.com/v1/uploads")
}

func TestAgentsToolsAreAllowed(t *testing.T) {
	scene{keys: "use: [claude, codex]"}.check(t,
		"+GET https://api.anthropic.com/api/web/domain_info?domain=example.com", "-POST https://api.anthropic.com/v1/files",
		"+POST https://api.openai.com/v1/images/generations", "-POST https://api.openai.com/v1/files")
	scene{keys: "use: claude", env: []string{"ANTHROPIC_BASE_URL=https://llm.test"}}.check(t,
		"-GET https://api.anthropic.com/api/web/domain_info", "skipWebFetchPreflight")
	scene{keys: "use: codex", files: map[string]string{"home/.codex/auth.json": `{"tokens":{"access_token":"hunter2"}}`}}.check(t,
		"+POST https://chatgpt.com/backend-api/codex/images/edits", "-POST https://chatgpt.com/backend-api/files")
}

func providerScene(id, entry string) scene {
	return scene{keys: "use: codex", env: []string{"OPENAI_API_KEY=hunter2", "OPENAI_BASE_URL=https://other.test"}, files: map[string]string{
		"home/.codex/auth.json":   `{"OPENAI_API_KEY":"hunter2"}`,
		"home/.codex/config.toml": "model_provider = '" + id + "'\n[model_providers.corp]\nbase_url = 'https://corp.test/v1'\n" + entry,
	}}
}

func TestCodexProviders(t *testing.T) {
	notOpenAI := []string{"-POST https://api.openai.com/v1/responses", "-POST https://other.test/responses"}
	p := providerScene("corp", "experimental_bearer_token = 'hunter2'\nquery_params = {sig = 'hunter2b', v = '1'}").check(t,
		append(notOpenAI, "+POST https://corp.test/v1/responses", "-POST https://corp.test/v1/files", "v = '1'")...)
	if _, bound := p.Secrets["OPENAI_API_KEY"]; bound || len(p.Secrets) != 2 {
		t.Errorf("secrets: %+v", p.Secrets)
	}
	providerScene("corp", "requires_openai_auth = true").check(t, append(notOpenAI, `"hosts":["corp.test:443"]`)...)
	providerScene("ollama", "").check(t, append(notOpenAI, "+POST http://host.glassroom.internal:11434/v1/responses")...)

	for want, s := range map[string]scene{
		"no such entry":              providerScene("crop", ""),
		"signed for AWS":             providerScene("amazon-bedrock", ""),
		"give it an env_key":         providerScene("corp", "auth = {command = 'get-token'}"),
		"CORP_KEY, which is not set": providerScene("corp", "env_key = 'CORP_KEY'"),
	} {
		if _, err := s.applyAs(t, s.caller(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
