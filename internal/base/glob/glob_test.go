package glob

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTextAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern, s := rapid.StringMatching(`[ab*]{0,6}`).Draw(t, "pattern"), rapid.StringMatching(`[ab]{0,6}`).Draw(t, "text")
		if want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(s); Text(pattern, s) != want {
			t.Fatalf("want %t", want)
		}
	})
}

func TestPathAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern, path := rapid.StringMatching(`(/(a|b|\*|\*\*)){1,5}`).Draw(t, "pattern"), rapid.StringMatching(`(/[ab]){1,5}`).Draw(t, "path")
		expr := strings.NewReplacer("/**", "(/[^/]+)*", "/*", "/[^/]+").Replace(pattern)
		if want := regexp.MustCompile("^" + expr + "$").MatchString(path); Path(pattern, path) != want {
			t.Fatalf("want %t", want)
		}
	})
}
