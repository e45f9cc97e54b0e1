package budget

import (
	"testing"
	"time"
)

func TestThePriceListIsSound(t *testing.T) {
	list := prices()
	if _, err := time.Parse(time.DateOnly, list.Date); err != nil {
		t.Error(err)
	}
	most, seen := list.Fallback, map[string]bool{}
	if most.CacheRead == 0 || most.CacheRead >= most.Input {
		t.Errorf("the fallback has no cache rate: %+v", most)
	}
	for source, tariffs := range list.Prices {
		if list.Sources[source] == "" {
			t.Errorf("the source %s is not described", source)
		}
		for _, p := range tariffs {
			if p.Input > most.Input || p.Output > most.Output || p.CacheRead > most.CacheRead || p.CacheWrite > most.CacheWrite {
				t.Errorf("%s costs more than the fallback", p.Models)
			}
			if p.Input <= 0 && p.Host == "" || p.CacheRead > p.Input || p.Long.Above > 0 && min(p.Long.Input, p.Long.Output) < 1 {
				t.Errorf("%+v is not a likely price", p)
			}
			for _, model := range p.Models {
				if seen[tableKey(model)] {
					t.Errorf("%s is listed twice", model)
				}
				seen[tableKey(model)] = true
			}
		}
	}
}

// The names are those that Gemini CLI 0.72.0 chooses among. The end-to-end
// tests ask Claude Code and Codex for theirs.
func TestGeminiCLIsModelsHavePrices(t *testing.T) {
	for _, model := range []string{
		"gemini-3.8-flash", "gemini-3.5-flash", "gemini-3.5-flash-lite", "gemini-3.1-flash-lite", "gemini-3.1-pro-preview",
		"gemini-3.1-pro-preview-customtools", "gemini-3-pro-preview", "gemini-3-flash-preview", "gemini-3-flash",
		"gemini-2.5-pro", "gemini-2.5-flash", "gemini-2.5-flash-lite", "gemini-embedding-001", "gemma-4-31b-it", "gemma-4-26b-a4b-it",
	} {
		if _, by := New(Config{}).tariffFor("generativelanguage.googleapis.com", model); by != byTable {
			t.Errorf("%s has no price", model)
		}
	}
}
