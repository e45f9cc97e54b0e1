// Package spelling finds what a user probably meant to type. It runs on the
// host.
package spelling

import (
	"fmt"
	"strings"
)

// Closest returns the word that typed is a likely misspelling of, or "".
func Closest(typed string, words []string) string {
	if typed == "" || len(typed) > 64 {
		return ""
	}
	typed = strings.ToLower(typed)
	best, least := "", len(typed)/3+2
	for _, word := range words {
		d := distance(typed, strings.ToLower(word))
		if len(typed) > 2 && len(word) > 2 && (strings.HasPrefix(word, typed) || strings.HasPrefix(typed, word)) {
			d = min(d, 2)
		}
		if d < least && d < len(typed) {
			best, least = word, d
		}
	}
	return best
}

// Hint ends a message about a word that is not one of words.
func Hint(typed string, words []string) string {
	if word := Closest(typed, words); word != "" {
		return fmt.Sprintf("did you mean %q?", word)
	}
	return "use one of " + strings.Join(words, ", ")
}

// distance counts insertions, deletions, changes and swaps of neighbours.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], d[i-2][j-2]+1)
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
