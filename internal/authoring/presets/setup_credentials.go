package presets

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// leftOut stands for a credential that has no placeholder, so that a program which needs some value still starts.
const leftOut = "left-out-by-glassroom"

func lazily(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

var (
	// certainName ends the names of what can only be a credential, and likelyName is in those of what may be one.
	certainName = lazily(`(?i)(token|secret|passw(or)?d|passphrase|authorization|cookie|(api|access|secret|private|license)[_.-]?key)$`)
	likelyName  = lazily(`(?i)(key|(^|[_.-])(pass|pwd?|pat|auth|creds?|credentials?|dsn|sig|signature|bearer|session))$|` +
		`(^|[_.-])(token|secret|password|key)[_.-]`)
	// harmlessName ends the name of something about a credential.
	harmlessName = lazily(`(?i)[_.-](url|uri|host|port|path|file|dir|type|mode|method|name|limit|ttl|ms|var|header)$`)
	longWord     = lazily(`(@|#|sha256:)?[\w-]{16,}`)
	uuid         = lazily(`(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}`)
	urlPassword  = lazily(`^://[^\s:/@"'<>]*:([^\s/"'<>{}$]+)@`)
)

// withoutKeys judges a file as one in a project is judged, by each of its names. ok is false if it is nothing but a credential.
func withoutKeys(data []byte, name, target string) (content string, ok bool) {
	class := max(hide.ByName(name), hide.ByName(target))
	if (class == hide.Unknown || class == hide.Settings) && len(data) >= credential.MinExamined && len(data) <= credential.MaxExamined {
		class = max(class, credential.ByContent(data))
	}
	switch {
	case class == hide.Secret && !credential.IsPublic(data), class == hide.Settings && len(data) > credential.MaxSettings:
		return "", false
	case class == hide.Settings:
		redacted, ok := credential.Redact(name, data, nil)
		return string(redacted.Text), ok
	}
	return string(data), true
}

func isBinary(content string) bool {
	return strings.Contains(content[:min(len(content), 8<<10)], "\x00")
}

func hasLetterAndDigit(word string) bool {
	return strings.ContainsFunc(word, unicode.IsDigit) && strings.ContainsFunc(word, unicode.IsLetter)
}

// looksRandom tells a generated token from names such as claude-sonnet-4-5-20250929, and from the digest that pins a version.
func looksRandom(text string) bool {
	for _, m := range longWord().FindAllStringSubmatch(text, -1) {
		word, isPin := m[0], m[1] != ""
		mixedCase := strings.ToLower(word) != word && strings.ToUpper(word) != word
		parts := strings.FieldsFunc(word, func(r rune) bool { return r == '-' || r == '_' })
		if !isPin && (uuid().MatchString(word) || len(word) >= 32 && mixedCase && hasLetterAndDigit(word) ||
			slices.ContainsFunc(parts, func(part string) bool { return len(part) >= 16 && hasLetterAndDigit(part) })) {
			return true
		}
	}
	return false
}

// isPath does not take base64 that starts with a slash for one.
func isPath(value string) bool {
	if rest, absolute := strings.CutPrefix(value, "/"); absolute {
		top, _, _ := strings.Cut(rest, "/")
		_, err := os.Lstat("/" + top)
		return err == nil
	}
	top, _, hasFolder := strings.Cut(value, "/")
	return hasFolder && slices.Contains([]string{"~", ".", "..", "$HOME", "${HOME}"}, top)
}

func namesCredential(name string) bool {
	return certainName().MatchString(name) || likelyName().MatchString(name) && !harmlessName().MatchString(name)
}

// isCredential judges the value of a variable, a header or an option. It errs towards yes.
func isCredential(name, value string) bool {
	const shortest = 4 // of a secret
	isSwitch := slices.Contains([]string{"true", "false", "none", "auto"}, strings.ToLower(value))
	if len(value) < shortest || isSwitch || isPath(value) && !strings.Contains(value, " ") {
		return false
	}
	return namesCredential(name) || looksRandom(value) || maskText(value, true) != value
}

// maskText puts stars for the credentials in prose, code or a command line, and leaves `token = next_token2` as it is.
// In a command line, a value needs no quotes to be taken for a literal.
func maskText(text string, isCommand bool) string {
	raw := []byte(text)
	out := slices.Clone(raw)
	mask.Shapes(raw, out)
	star := func(from, to int) { copy(out[from:], strings.Repeat("*", to-from)) }
	for at := range mask.Occurrences(raw, []byte("://")) {
		if m := urlPassword().FindStringSubmatchIndex(text[at:min(at+1024, len(text))]); m != nil &&
			!slices.Contains([]string{"password", "pass", "%s"}, strings.ToLower(text[at+m[2]:at+m[3]])) {
			star(at+m[2], at+m[3])
		}
	}
	const shortest, reach = 6, 80
	for from, to := 0, 0; from < len(text); from = to + 1 {
		for to = from; to < len(text) && inToken(text[to]); {
			to++
		}
		word := text[from:to]
		if len(word) >= shortest && (isCommand || hasLetterAndDigit(word)) && isAssigned(text[max(from-reach, 0):from], word, isCommand) {
			star(from, to)
		}
	}
	return string(out)
}

func inToken(c byte) bool {
	return c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9' || strings.IndexByte("_-+/.~!@#%^", c) >= 0
}

// isAssigned reports whether the text before a word makes it the literal value of a credential.
func isAssigned(before, word string, isCommand bool) bool {
	head := strings.TrimRight(before, " \t\"'\\:=")
	joint := before[len(head):]
	name := head[strings.LastIndexFunc(head, func(r rune) bool { return r > unicode.MaxASCII || !inToken(byte(r)) })+1:]
	isFlag := strings.HasPrefix(name, "--")
	switch {
	case word[0] == '-', strings.HasPrefix(word, "//"), strings.Contains(word, credential.Mark), word == leftOut:
		return false
	case joint == " " && slices.Contains([]string{"Bearer", "Basic", "token", "Token"}, name):
		return looksRandom(word) || hasLetterAndDigit(word) && strings.Contains(strings.ToLower(head), "authorization")
	case !isFlag && !strings.ContainsAny(joint, ":="), !namesCredential(name), isPath(word), word == "Bearer":
		return false
	}
	isLiteral := strings.HasSuffix(joint, `"`) || strings.HasSuffix(joint, "'") || isFlag || joint == "=" && name == strings.ToUpper(name)
	return looksRandom(word) || certainName().MatchString(name) && (isLiteral || isCommand && joint == "=")
}

// knownCredentials lists the values in the caller's settings and variables that cannot be in a file by chance, longest first.
func (s *setup) knownCredentials() []string {
	values := slices.Clone(s.known)
	for _, secret := range s.policy.Secrets {
		values = append(values, secret.Value)
	}
	for _, pair := range s.Env {
		if name, value, _ := strings.Cut(pair, "="); certainName().MatchString(name) && !isPath(value) {
			values = append(values, value)
		}
	}
	const shortest = 12
	values = slices.DeleteFunc(values, func(value string) bool {
		return len(value) < shortest || !hasLetterAndDigit(value) || strings.ContainsAny(value, "\"\\\n")
	})
	slices.SortFunc(values, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return slices.Compact(values)
}
