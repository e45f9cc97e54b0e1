package secrets

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestAModelAPITakesOnlyTheRunsKey(t *testing.T) {
	for _, api := range []policy.API{policy.OpenAI, ""} {
		config := configFor(t, nil, nil, "T=env:REAL")
		p := policy.Default(policy.Standard)
		p.Network.Allow, p.Secrets = []policy.HostRule{{Host: "api.test", API: api}}, config.Secrets
		config.Rules, _ = p.Compile()
		b := mustOpen(t, config)
		for _, key := range []string{b.inside("T"), "sk-somebody-else", "sk-somebody-else," + b.inside("T")} {
			for place, value := range map[string]string{
				"Authorization": "bearer " + key, "X-Api-Key": key, "X-Goog-Api-Key": key, "?k%65y=": key, "?$key=": key,
				"authorization":          "Basic " + base64.StdEncoding.EncodeToString([]byte(":"+key)),
				"Sec-Websocket-Protocol": "realtime, openai-insecure-api-key." + key,
			} {
				req := httptest.NewRequest(http.MethodPost, "https://api.test/v1/responses", nil)
				req.Header.Set("Api-Key", b.inside("T")) // the run's own key beside it is no excuse
				if query, ok := strings.CutPrefix(place, "?"); ok {
					req.URL.RawQuery = query + value
				} else {
					req.Header.Set(place, value)
				}
				if err := b.Swap(req, "api.test", 443, true); (err == nil) != (api == "" || key == b.inside("T")) {
					t.Errorf("api %q, %s %s: %v", api, place, value, err)
				}
			}
		}
	}
}
