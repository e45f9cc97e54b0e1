package budget

import (
	"math"
	"regexp"
	"strings"
	"sync"
)

// pricesDate dates the table. Its sources are public copies of the price pages
// at platform.claude.com, developers.openai.com and ai.google.dev.
const pricesDate = "November 2026"

// Price is in US dollars for a million tokens.
type Price struct {
	Input, Output float64
	// CacheRead and CacheWrite, when zero, cost the same as Input.
	CacheRead, CacheWrite float64
}

// tariff is a price, and what a long prompt multiplies it by.
type tariff struct {
	Price
	long surcharge
}

// surcharge applies to the whole of a call whose prompt has more than above tokens.
type surcharge struct {
	above         int64
	input, output float64
}

// unpriced is charged for a model without a price: the dearest rate in the table.
var unpriced = tariff{Price: Price{Input: 30, Output: 180}}

const webSearchUSD = 0.01

// tariffs holds standard list prices. Where a vendor has announced the end of
// an introductory price, the later, higher price stands here.
var tariffs = sync.OnceValue(func() map[string]tariff {
	table := map[string]tariff{}
	add := func(p Price, long surcharge, models ...string) {
		for _, model := range models {
			table[model] = tariff{p, long}
		}
	}
	flat, over200k, over272k := surcharge{}, surcharge{200_000, 2, 1.5}, surcharge{272_000, 2, 1.5}

	add(Price{8, 40, 0.2, 10}, flat, "claude-fable-5-2", "claude-mythos-5-2")
	add(Price{10, 50, 0.25, 12.5}, flat, "claude-fable-5-1", "claude-mythos-5-1")
	add(Price{10, 50, 1, 12.5}, flat, "claude-fable-5", "claude-mythos-5")
	add(Price{4, 20, 0.2, 5}, flat, "claude-opus-5-5")
	add(Price{5, 25, 0.5, 6.25}, flat, "claude-opus-5", "claude-opus-4-8", "claude-opus-4-7", "claude-opus-4-6", "claude-opus-4-5")
	add(Price{15, 75, 1.5, 18.75}, flat, "claude-opus-4-1", "claude-opus-4")
	add(Price{2, 10, 0.1, 2.5}, flat, "claude-sonnet-5-5")
	add(Price{2, 10, 0.2, 2.5}, flat, "claude-sonnet-5")
	add(Price{3, 15, 0.3, 3.75}, flat, "claude-sonnet-4-6")
	add(Price{3, 15, 0.3, 3.75}, over200k, "claude-sonnet-4-5", "claude-sonnet-4")
	add(Price{0.1, 0.5, 0.01, 0.125}, surcharge{100_000, 5, 5}, "claude-haiku-5-5")
	add(Price{1, 5, 0.1, 1.25}, flat, "claude-haiku-4-5")
	add(Price{0.8, 4, 0.08, 1}, flat, "claude-3-5-haiku")

	add(Price{10, 50, 1, 12.5}, over272k, "gpt-6-astra")
	add(Price{2, 10, 0.1, 2.5}, over272k, "gpt-6.1-sol")
	add(Price{1, 5, 0.05, 1.25}, over272k, "gpt-6.1-terra")
	add(Price{2, 10, 0.2, 2.5}, over272k, "gpt-6-sol")
	add(Price{0.1, 0.5, 0.01, 0.125}, over272k, "gpt-6-luna")
	add(Price{4, 20, 0.4, 5}, over272k, "gpt-5.6-sol", "gpt-5.6")
	add(Price{2, 12, 0.2, 2.5}, over272k, "gpt-5.6-terra")
	add(Price{0.2, 1.2, 0.02, 0.25}, over272k, "gpt-5.6-luna")
	add(Price{5, 30, 0.5, 0}, over272k, "gpt-5.5")
	add(Price{30, 180, 0, 0}, over272k, "gpt-5.5-pro", "gpt-5.4-pro")
	add(Price{2.5, 15, 0.25, 0}, over272k, "gpt-5.4")
	add(Price{0.75, 4.5, 0.075, 0}, flat, "gpt-5.4-mini")
	add(Price{0.2, 1.25, 0.02, 0}, flat, "gpt-5.4-nano")
	add(Price{1.75, 14, 0.175, 0}, flat, "gpt-5.3-codex", "gpt-5.2-codex", "gpt-5.2")
	add(Price{21, 168, 0, 0}, flat, "gpt-5.2-pro")
	add(Price{1.25, 10, 0.125, 0}, flat, "gpt-5.1", "gpt-5.1-codex", "gpt-5.1-codex-max", "gpt-5", "gpt-5-codex")
	add(Price{15, 120, 0, 0}, flat, "gpt-5-pro")
	add(Price{0.25, 2, 0.025, 0}, flat, "gpt-5-mini", "gpt-5.1-codex-mini")
	add(Price{0.05, 0.4, 0.005, 0}, flat, "gpt-5-nano")
	add(Price{2, 8, 0.5, 0}, flat, "gpt-4.1", "o3")
	add(Price{0.4, 1.6, 0.1, 0}, flat, "gpt-4.1-mini")
	add(Price{0.1, 0.4, 0.025, 0}, flat, "gpt-4.1-nano")
	add(Price{2.5, 10, 1.25, 0}, flat, "gpt-4o")
	add(Price{0.15, 0.6, 0.075, 0}, flat, "gpt-4o-mini")
	add(Price{1.1, 4.4, 0.275, 0}, flat, "o4-mini")
	add(Price{Input: 0.02}, flat, "text-embedding-3-small")
	add(Price{Input: 0.13}, flat, "text-embedding-3-large")

	add(Price{4, 20, 0, 0}, flat, "gemini-4-argon")
	add(Price{1.5, 7.5, 0.15, 0}, flat, "gemini-3.8-flash", "gemini-3.7-flash", "gemini-3.6-flash")
	add(Price{0.3, 2.5, 0.03, 0}, flat, "gemini-3.5-flash-lite", "gemini-2.5-flash")
	add(Price{2, 12, 0.2, 0}, over200k, "gemini-3.1-pro")
	add(Price{0.5, 3, 0.05, 0}, flat, "gemini-3-flash")
	add(Price{1.25, 10, 0.125, 0}, over200k, "gemini-2.5-pro")
	add(Price{0.1, 0.4, 0.01, 0}, flat, "gemini-2.5-flash-lite")
	return table
})

// snapshot matches what may follow a model's name without changing its price.
var snapshot = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`([-@](\d{8}|\d{4}-\d\d-\d\d)|-latest|-preview(-\d\d-\d+)?)$`)
})

// family strips a model's name of its provider and snapshot date. It never
// matches by prefix: a newer version does not inherit an older one's price.
func family(model string) string {
	model = strings.ToLower(model[strings.LastIndexByte(model, '/')+1:])
	return snapshot().ReplaceAllString(model, "")
}

// tariffFor prices the first of models that the policy knows, else the first
// that the table knows.
func (b *Budget) tariffFor(models ...string) (t tariff, known bool) {
	for _, model := range models {
		for _, name := range []string{model, family(model)} {
			if p, ok := b.config.Prices[name]; ok {
				return tariff{Price: p}, true
			}
		}
	}
	for _, model := range models {
		if t, ok := tariffs()[family(model)]; ok {
			return t, true
		}
	}
	return unpriced, false
}

// cost prices a call's usage at a service tier.
func (t tariff) cost(u usage, tier string) amount {
	orInput := func(rate float64) float64 {
		if rate == 0 {
			return t.Input
		}
		return rate
	}
	in := float64(u.input)*t.Input +
		float64(u.cacheRead)*orInput(t.CacheRead) +
		float64(u.cacheWrite)*orInput(t.CacheWrite) +
		float64(u.cacheWriteHour)*max(2*t.Input, t.CacheWrite)
	out := float64(u.output) * t.Output
	if t.long.above > 0 && u.prompt() > t.long.above {
		in, out = in*t.long.input, out*t.long.output
	}
	usd := (in + out) / 1e6
	switch tier {
	case "priority", "fast":
		usd *= 2
	case "ultrafast":
		usd *= 6
	}
	return amount{Nano: nano(usd + float64(u.searches)*webSearchUSD), Tokens: u.prompt() + u.output}
}

// ceiling keeps sums far from overflow whatever a server reports.
const ceiling = 1 << 61

// amount is spending. Money is in billionths of a dollar, so that sums are exact.
type amount struct {
	Nano   int64 `json:"nano_usd"`
	Tokens int64 `json:"tokens"`
}

func (a amount) plus(b amount) amount {
	return amount{min(a.Nano+b.Nano, ceiling), min(a.Tokens+b.Tokens, ceiling)}
}

func (a amount) public() Spend { return Spend{USD: float64(a.Nano) / 1e9, Tokens: a.Tokens} }

func nano(usd float64) int64 { return int64(math.Round(min(usd*1e9, ceiling))) }
