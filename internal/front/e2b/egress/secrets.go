package egress

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const maxSecrets = 64

// secretMarker is what the SDKs' Secret.fill returns.
var secretMarker = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{e2b\.secrets\.([^{}]{1,128})\}`) })

// Secrets returns the value of a key's stored secret as it is now, or "" if there is none.
type Secrets func(name string) (string, error)

// secretsIn returns the names that a text asks for, by their markers.
func secretsIn(text string) map[string]string {
	names := map[string]string{}
	for _, match := range secretMarker().FindAllStringSubmatch(text, -1) {
		names[match[0]] = strings.ToLower(match[1])
	}
	return names
}

// SecretNames lists the stored secrets that the rules use.
func (o Options) SecretNames() (names []string) {
	for _, rules := range o.Rules {
		for _, rule := range rules {
			for _, value := range rule.Transform.Headers {
				names = slices.AppendSeq(names, maps.Values(secretsIn(value)))
			}
		}
	}
	return names
}

// StoredFor is that of the broker's secrets.Stored. A secret is bound to each host whose rule has it.
func (f *Filter) StoredFor(host string) (names map[string]string) {
	for pattern, used := range f.secretNames {
		if !matches(pattern, host) {
			continue
		}
		if names == nil {
			names = map[string]string{}
		}
		maps.Copy(names, used)
	}
	return names
}

// StoredValue is that of the broker's secrets.Stored.
func (f *Filter) StoredValue(name string) (string, error) { return f.secrets(name) }
