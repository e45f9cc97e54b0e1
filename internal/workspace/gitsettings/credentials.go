package gitsettings

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
)

// hasCredential reports whether a text has a secret of the run, a token of a
// known shape or a URL with a login.
func (c *carrier) hasCredential(text string) bool {
	if text == "" {
		return false
	}
	return c.user.HasSecret != nil && c.user.HasSecret(text) || mask.HasShape(text) || hasLogin(text)
}

func hasLogin(text string) bool {
	for _, rest := range strings.Split(text, "://")[1:] {
		if end := strings.IndexAny(rest, " \t\n"); end >= 0 {
			rest = rest[:end]
		}
		// A password may have a slash in it. The login "git" is that of every SSH remote.
		login, _, found := strings.Cut(rest, "@")
		if found && login != "git" && (!strings.Contains(login, "/") || strings.Contains(login, ":")) {
			return true
		}
	}
	return false
}

// credentialWords are signs of a credential anywhere in a value, in lower case.
var credentialWords = []string{
	"token", "secret", "passw", "passphrase", "credential", "authorization", "bearer", "cookie", "extraheader",
	"apikey", "api-key", "api_key", "sshpass", "pass:",
}

var (
	variable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{?[A-Za-z_]\w*\}?`) })
	// credentialArgument finds the options that commonly take a login or a key, and a URL's query.
	credentialArgument = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)\s(-u|--user)[ =]?["']?[^\s:$]+:[^\s$]|\s--?([a-z]+-)?(key|pass|pwd|auth)[ =]+["']?[^\s"'$]|` +
			`\bopenssl\b.*\s-k\s+["']?[^\s"'$]|\b(curl|wget)\b.*\s(-H|--header)|://\S*\?\S*=`)
	})
)

// mayHaveCredential is the stricter test for a setting's value, which is often
// a command. It errs on the side of leaving a value out.
func (c *carrier) mayHaveCredential(value string) bool {
	if c.hasCredential(value) {
		return true
	}
	// Neither a variable's name nor the path of a file, such as one in the Nix store, gives anything away.
	if strings.Contains(value, "$") {
		value = variable().ReplaceAllLiteralString(value, "$")
	}
	words := slices.DeleteFunc(shellWords(value), func(word string) bool { return c.user.hasFile(word) })
	text := strings.ToLower(strings.Join(words, " "))
	return slices.ContainsFunc(credentialWords, func(word string) bool { return strings.Contains(text, word) }) ||
		slices.ContainsFunc(strings.Fields(strings.Join(words, " ")), assignsLiteral) || hasRandomWord(text) ||
		strings.ContainsAny(text, "-?") && credentialArgument().MatchString(text)
}

// harmlessVariables are set to a literal by many aliases.
var harmlessVariables = []string{
	"EDITOR", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GIT_PAGER", "PAGER", "LESS", "IFS", "LANG", "LC_ALL", "TZ", "HUSKY",
	"GIT_LFS_SKIP_SMUDGE", "GIT_TRACE", "GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE", "GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME",
	"GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL",
}

// assignsLiteral reports whether a word is NAME=value, with a value that is long enough to be a secret and is not computed.
func assignsLiteral(word string) bool {
	name, value, ok := cutAssignment(strings.TrimLeft(word, `!"'`))
	if !ok || len(value) < mask.MinValue || strings.ContainsAny(value[:1], "$`") || slices.Contains(harmlessVariables, name) {
		return false
	}
	lower := strings.ToLower(name)
	return name != lower || slices.ContainsFunc([]string{"key", "pass", "pw", "auth", "pat"}, func(end string) bool {
		return strings.HasSuffix(lower, end)
	})
}

// hasRandomWord reports whether a text has a long run of letters and digits, as most keys do.
func hasRandomWord(text string) bool {
	const least = 20
	words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return slices.ContainsFunc(words, func(word string) bool { return len(word) >= least && strings.ContainsAny(word, "0123456789") })
}
