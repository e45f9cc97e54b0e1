package presets

import (
	"cmp"
	"fmt"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// modelAPI is a service that is reached with a key in a variable.
type modelAPI struct {
	api     policy.API
	address string
	// baseVariable may name another address.
	baseVariable string
	keys         []string
	// posts and reads are the paths below the address that call or list models.
	// The rest of such a host keeps files, batches and the like: a place to leave
	// data, and to read what the key's owner has left.
	posts, reads []string
}

var anthropicAPI = modelAPI{
	api: policy.Anthropic, address: "https://api.anthropic.com", baseVariable: "ANTHROPIC_BASE_URL",
	keys:  []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"},
	posts: []string{"/v1/messages", "/v1/messages/count_tokens"},
	reads: []string{"/v1/models/**"},
}

var openaiAPI = modelAPI{
	api: policy.OpenAI, address: "https://api.openai.com/v1", baseVariable: "OPENAI_BASE_URL",
	keys: []string{"OPENAI_API_KEY"},
	posts: []string{
		"/responses/**", "/chat/completions", "/completions", "/embeddings", "/moderations",
		"/images/generations", "/images/edits", "/images/variations", "/audio/speech", "/audio/transcriptions", "/audio/translations",
	},
	// A WebSocket starts as a GET, and a background call is fetched by its id.
	reads: []string{"/models/**", "/responses", "/responses/*", "/realtime"},
}

var geminiAPI = modelAPI{
	api: policy.Gemini, address: "https://generativelanguage.googleapis.com", baseVariable: "GOOGLE_GEMINI_BASE_URL",
	keys: []string{"GEMINI_API_KEY", "GOOGLE_API_KEY"},
	posts: []string{
		"/v1*/models/*:generateContent", "/v1*/models/*:streamGenerateContent", "/v1*/models/*:countTokens",
		"/v1*/models/*:embedContent", "/v1*/models/*:batchEmbedContents", "/v1*/models/*:predict",
		"/v1*/interactions", "/v1*/interactions/*/cancel", "/v1*/openai/chat/completions", "/v1*/openai/embeddings",
	},
	reads: []string{
		"/v1*/models", "/v1*/models/*", "/v1*/interactions/*", "/v1*/openai/models/**",
		geminiLive, "/" + geminiLive, // the JavaScript SDK doubles the slash
	},
}

const geminiLive = "/ws/google.ai.generativelanguage.*.GenerativeService.BidiGenerateContent"

// modelEndpoint finds the service at its usual address, or at the one in its
// variable, taken from the policy's env or else from the caller's.
func (b *builder) modelEndpoint(service modelAPI) (endpoint, error) {
	base := cmp.Or(b.policy.Env[service.baseVariable], b.getenv(service.baseVariable))
	e, err := b.endpoint(cmp.Or(base, service.address))
	if err != nil {
		return e, fmt.Errorf("%s: %w", service.baseVariable, err)
	}
	if base == "" {
		e.rule.Private = false
	} else {
		delete(b.policy.Env, service.baseVariable)
		b.setenv(service.baseVariable, b.address(e))
	}
	// A second preset for the service finds the address already moved.
	e.rule.Private = e.rule.Private && b.policy.Network.Hosts[e.rule.Host] == ""
	e.rule.API = service.api
	return e, nil
}

// apply allows a service's model calls, and binds those of its keys that the caller has.
func (service modelAPI) apply(b *builder) error {
	e, err := b.modelEndpoint(service)
	if err != nil {
		return err
	}
	b.narrow(e, service.posts, service.reads)
	for _, name := range service.keys {
		if b.getenv(name) != "" {
			b.secret(name, e.bind("env:"+name))
		}
	}
	return nil
}
