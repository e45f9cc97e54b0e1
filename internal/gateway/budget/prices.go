package budget

import (
	"cmp"
	_ "embed"
	"math"
	"regexp"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Price is in US dollars for a million tokens.
type Price struct {
	Input, Output float64
	// CacheRead and CacheWrite, when zero, cost the same as Input.
	CacheRead  float64 `yaml:"cache_read"`
	CacheWrite float64 `yaml:"cache_write"`
}

// tariff is a price, and what multiplies it. prices.yaml explains the fields.
type tariff struct {
	Price  `yaml:",inline"`
	Models []string
	Host   string
	Fast   float64
	Long   struct {
		Above         int64
		Input, Output float64
	}
}

//go:embed prices.yaml
var pricesFile string

// priceList is prices.yaml.
type priceList struct {
	Date      string
	Sources   map[string]string
	Fallback  tariff
	Tiers     struct{ Fast, Ultrafast float64 }
	WebSearch float64             `yaml:"web_search"`
	Prices    map[string][]tariff // by source

	byModel map[string]tariff // by tableKey
}

var prices = sync.OnceValue(func() *priceList {
	list := &priceList{byModel: map[string]tariff{}}
	decoder := yaml.NewDecoder(strings.NewReader(pricesFile))
	decoder.KnownFields(true)
	if err := decoder.Decode(list); err != nil {
		panic("read the embedded prices.yaml: " + err.Error())
	}
	for _, tariffs := range list.Prices {
		for _, t := range tariffs {
			for _, model := range t.Models {
				list.byModel[tableKey(model)] = t
			}
		}
	}
	return list
})

// snapshot matches what may follow a model's name without changing its price.
var snapshot = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`([-@](\d{8}|\d{4}-\d\d-\d\d)|-latest|-preview(-\d\d-\d+)?)$`)
})

// family strips a model's name of its provider and snapshot date. It never
// matches by prefix: a newer version does not inherit an older one's price.
func family(model string) string {
	model = strings.ToLower(model[strings.LastIndexByte(model, '/')+1:])
	model = bedrockName().ReplaceAllString(model, "$1")
	return snapshot().ReplaceAllString(model, "")
}

// tableKey also lets OpenRouter's claude-opus-4.5 be Anthropic's claude-opus-4-5.
func tableKey(model string) string { return strings.ReplaceAll(family(model), ".", "-") }

// pricedBy says where a price comes from, in order of preference.
type pricedBy int

const (
	byPolicy pricedBy = iota
	byReply
	byTable
	byFallback
)

// tariffFor prices the first of models that the policy knows, else the first
// that the table knows.
func (b *Budget) tariffFor(host string, models ...string) (tariff, pricedBy) {
	for _, model := range models {
		for _, name := range []string{model, family(model), tableKey(model)} {
			if p, ok := b.config.Prices[name]; ok {
				return tariff{Price: Price(p)}, byPolicy
			}
		}
	}
	for _, model := range models {
		if t, ok := prices().byModel[tableKey(model)]; ok && (t.Host == "" || t.Host == host) {
			return t, byTable
		}
	}
	return prices().Fallback, byFallback
}

// cost prices a call's usage at a service tier.
func (t tariff) cost(u usage, tier string) amount {
	in := float64(u.input)*t.Input +
		float64(u.cacheRead)*cmp.Or(t.CacheRead, t.Input) +
		float64(u.cacheWrite)*cmp.Or(t.CacheWrite, t.Input) +
		float64(u.cacheWriteHour)*max(2*t.Input, t.CacheWrite)
	out := float64(u.output) * t.Output
	if t.Long.Above > 0 && u.prompt() > t.Long.Above {
		in, out = in*t.Long.Input, out*t.Long.Output
	}
	usd := (in + out) / 1e6
	switch tier {
	case "priority", "fast":
		usd *= cmp.Or(t.Fast, prices().Tiers.Fast)
	case "ultrafast":
		usd *= prices().Tiers.Ultrafast
	}
	return amount{Nano: nano(usd + float64(u.searches)*prices().WebSearch), Tokens: u.prompt() + u.output}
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
