package secrets

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
)

// minConcealed is the length from which a value is taken for itself wherever it
// stands. A shorter one may be there by chance.
const minConcealed = 12

// isWord is true of the likes of "test" and "ollama", which people set where a
// client demands a key, and which then stand in commands with their usual meaning.
func isWord(value string) bool {
	return len(value) < minConcealed && strings.Trim(value, "abcdefghijklmnopqrstuvwxyz") == ""
}

// Conceal puts placeholders in place of the values in a text that is about to
// enter the sandbox, such as an argument that the user's shell has expanded. It
// fails if a value is there that cannot be replaced, unless that is a mere word.
func (b *Broker) Conceal(text string) (string, error) {
	if b == nil || b.values.String(text) == text {
		return text, nil
	}
	// One value may be part of another.
	longestFirst := b.withSessionTokens()
	slices.SortFunc(longestFirst, func(x, y *secret) int { return cmp.Compare(len(y.first), len(x.first)) })
	var replaced, removed []string
	for _, s := range longestFirst {
		if len(s.first) >= minConcealed {
			replaced, removed = append(replaced, s.first, s.placeholder), append(removed, s.first, "\x00")
		}
	}
	rest := strings.NewReplacer(removed...).Replace(text)
	for _, s := range longestFirst {
		var value scrub.Set
		if value.Add(s.first); !isWord(s.first) && value.String(rest) != rest {
			return "", fmt.Errorf("the value of the secret %s is there, encoded or too short to replace with its placeholder; "+
				"let a shell inside expand it (sh -c '… $%[1]s …'), or pass a value that is no secret with -e alone", s.name)
		}
	}
	return strings.NewReplacer(replaced...).Replace(text), nil
}

// withSessionTokens returns the secrets, and one more for each second value that AWS credentials have.
func (b *Broker) withSessionTokens() []*secret {
	all := slices.Clone(b.secrets)
	for _, s := range b.secrets {
		if s.signs() {
			all = append(all, &secret{name: s.name, placeholder: s.placeholder, first: s.cloud.now().Keys.Token})
		}
	}
	return all
}
