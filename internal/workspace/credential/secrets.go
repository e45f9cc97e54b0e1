package credential

import (
	"bytes"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
)

// span is where in a line a secret stands.
type span struct {
	from, to int
	// form says how the tool reads it.
	form form
	// address is the URL that the secret is part of, if any.
	address string
}

type form uint8

const (
	literal form = iota
	escaped      // as in a URL
	encoded      // base64
	pair         // base64 of user:password
)

func lazily(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

var (
	// The password runs to the last "@", since people do not escape one in it.
	urlWithLogin = lazily(`([A-Za-z][\w+.-]*)://([^\s:/@"'<>]*)(?::([^\s"'<>]*))?@([\w.\[\]:-]+)`)
	// conda's channels have the token in the path.
	urlWithToken = lazily(`://[^\s/]+/t/([\w-]{16,})/`)
	// A name, and what joins it to its value: in INI, TOML, YAML, JSON, XML, a query or a command line.
	assignment = lazily(`([\w.-]+)(["']?[ \t]*=[ \t]*|["'][ \t]*:[ \t]*|:[ \t]+|" value=|>|["'],[ \t]*|["']?[ \t]+)`)
	// Composer keeps most tokens as the value of a host's name.
	hostToken = lazily(`"[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}(?::\d+)?"[ \t]*:[ \t]*"([\w.+=~-]{16,})"`)
	word      = lazily(`[\w.+/=~-]{20,}`)
	// An authorization header's value starts with one of these, and git's setting with the header's name.
	scheme  = lazily(`^(?i)([\w-]+:[ \t]*)?((bearer|basic|token)[ \t]+)?`)
	version = lazily(`^\d+\.\d+\.\d+(-\w+)?$`)
	// A value that names a variable or a template contains nothing.
	reference = lazily(`^(\$\{[\w.:?-]+\}|\$[A-Z_][A-Z\d_]*|\$[a-z_]+|%\w+%|\$?\{\{.*\}\}|\{env:\w+\}|\$\(.*|env\(.*)$`)
)

// secretsIn finds the secrets of one line, in order and apart. With more than maxSecrets, it has given up.
func secretsIn(line string) []span {
	assigned := assignedSecrets(line)
	if len(assigned) > maxSecrets {
		return assigned // references too, or the rest of the line would pass for searched
	}
	found := slices.Concat(urlSecrets(line), assigned)
	for _, m := range hostToken().FindAllStringSubmatchIndex(line, -1) {
		found = append(found, span{from: m[2], to: m[3]})
	}
	for _, at := range word().FindAllStringIndex(line, -1) {
		if mask.HasShape(line[at[0]:at[1]]) {
			found = append(found, span{from: at[0] + strings.LastIndexByte(strings.TrimRight(line[at[0]:at[1]], "="), '=') + 1, to: at[1]})
		}
	}
	var kept []span
	for _, s := range found {
		if len(kept) > maxSecrets {
			break
		}
		isApart := !slices.ContainsFunc(kept, func(k span) bool { return s.from < k.to && k.from < s.to })
		if value := line[s.from:s.to]; isApart && value != "" && !reference().MatchString(value) && !strings.Contains(value, Mark) {
			kept = append(kept, s)
		}
	}
	slices.SortFunc(kept, func(a, b span) int { return a.from - b.from })
	return kept
}

func urlSecrets(line string) (found []span) {
	if !strings.Contains(line, "://") {
		return nil
	}
	for _, m := range urlWithLogin().FindAllStringSubmatchIndex(line, -1) {
		address, user := line[m[2]:m[3]]+"://"+line[m[8]:m[9]], line[m[4]:m[5]]
		hasPassword := m[6] >= 0
		if hasPassword {
			// In https://host:8443/@scope, what looks like a password is a port and a path.
			if rest := strings.TrimLeft(line[m[6]:m[7]], "0123456789"); strings.HasPrefix(rest, "/") && len(rest) < m[7]-m[6] {
				continue
			}
			found = append(found, span{m[6], m[7], escaped, address})
		}
		if isToken(user) {
			found = append(found, span{m[4], m[5], escaped, address})
		}
	}
	for _, m := range urlWithToken().FindAllStringSubmatchIndex(line, -1) {
		found = append(found, span{from: m[2], to: m[3]})
	}
	return found
}

// isToken tells a token that stands in the place of a user's name from a name.
func isToken(user string) bool {
	const least = 16
	return len(user) >= least && !strings.Contains(user, "%40") && (len(user) >= 2*least || strings.ContainsFunc(user, unicode.IsDigit))
}

func assignedSecrets(line string) (found []span) {
	for at := 0; at < len(line) && len(found) <= maxSecrets; {
		m := assignment().FindStringSubmatchIndex(line[at:])
		if m == nil {
			break
		}
		before, name, joint := line[:at+m[2]], line[at+m[2]:at+m[3]], line[at+m[4]:at+m[5]]
		if at += m[5]; !isSecretName(name) && !isKeyName(name) || !assigns(before, name, joint) {
			continue
		}
		s := valueAt(line, at, before, joint)
		value := line[s.from:s.to]
		isNumber := s.from == at && joint[0] == '"' && strings.Trim(value, "0123456789.") == "" // in JSON, it must stay one
		isOtherKey := !isSecretName(name) && (!isToken(value) || strings.ContainsAny(value, "/ "))
		if isSwitch(value) || isNumber || isOtherKey || version().MatchString(value) {
			continue
		}
		if lower := strings.ToLower(name); lower == "_password" {
			s.form = encoded
		} else if m := scheme().FindStringSubmatch(value); lower == "extraheader" || m[2] != "" {
			if s.from += len(m[0]); strings.EqualFold(m[3], "basic") {
				s.form = pair
			}
		} else if lower == "auth" {
			s.form = pair // Docker's
		} else if user, _, isPair := strings.Cut(value, ":"); isPair && !isToken(user) &&
			(lower == "npmauthident" || strings.HasPrefix(name, "BUNDLE_")) {
			s.from += len(user) + 1 // Yarn and Bundler make a header of the two
		}
		found, at = append(found, s), s.to
	}
	return found
}

// assigns reports whether what joins a name to the rest of a line makes that its value.
func assigns(before, name, joint string) bool {
	switch sign := strings.TrimSpace(joint); {
	case strings.HasSuffix(before, "/"), strings.HasSuffix(before, "${"), strings.HasSuffix(before, "$"):
		return false // the end of a path or of an XML element, or a variable
	case sign == ">":
		return strings.HasSuffix(before, "<")
	case strings.ContainsAny(sign, "=:"):
		return true
	case strings.HasPrefix(name, "--"):
		return true
	default: // Yarn 1 has only a space
		return !strings.Contains(sign, ",") && strings.HasPrefix(name, "_")
	}
}

// valueAt finds the end of the value that starts at an offset.
func valueAt(line string, at int, before, joint string) span {
	rest := line[at:]
	if rest != "" && (rest[0] == '"' || rest[0] == '\'') {
		end := 1
		for ; end < len(rest) && rest[end] != rest[0]; end++ {
			if rest[end] == '\\' && rest[0] == '"' {
				end++
			}
		}
		return span{from: at + 1, to: at + min(end, len(rest))}
	}
	if text, ok := strings.CutPrefix(rest, "<![CDATA["); ok {
		text, _, _ = strings.Cut(text, "]]>")
		return span{from: at + len("<![CDATA["), to: at + len("<![CDATA[") + len(text)}
	}
	ends := ""
	switch start := strings.TrimLeft(before, " \t#;"); {
	case joint == ">":
		ends = "<"
	case strings.HasPrefix(joint, `"`):
		ends = ",}] "
	case strings.HasSuffix(before, "?"), strings.HasSuffix(before, "&"):
		ends = "&\"' "
	case strings.ContainsAny(start, `"'=`):
		ends = "\"'; \\" // within another value
	}
	if end := strings.IndexAny(rest, ends); end >= 0 {
		rest = rest[:end]
	}
	return span{from: at, to: at + len(strings.TrimRight(rest, " \t"))}
}

func isSwitch(value string) bool {
	switches := []string{"", "true", "false", "yes", "no", "null", "none", "{", "[", "{}", "[]", "|", "|-", ">", ">-"}
	return slices.Contains(switches, strings.ToLower(value)) ||
		strings.HasPrefix(value, `{"`) || strings.HasPrefix(value, `["`) || strings.HasPrefix(value, "{ ")
}

// secretEndings end the names of secrets, when those are in lower case and without separators.
var secretEndings = []string{
	"token", "secret", "password", "passwd", "passphrase", "authident", "authorization", "extraheader", "cookie", "credentials",
	"apikey", "secretkey", "accesskey", "privatekey", "licensekey", "accountkey", "masterkey", "keydata",
}

func isSecretName(name string) bool {
	lower := strings.ToLower(name)
	words := strings.FieldsFunc(lower, func(r rune) bool { return strings.ContainsRune("_-.", r) })
	if len(words) == 0 {
		return false
	}
	joined, last := strings.Join(words, ""), words[len(words)-1]
	switch {
	case slices.ContainsFunc(secretEndings, func(ending string) bool { return strings.HasSuffix(joined, ending) }):
		return true
	case strings.HasPrefix(name, "BUNDLE_"): // Bundler names a login by its host
		return bundlerHost(name) != ""
	case last == "key":
		return len(words) > 1 && name == strings.ToUpper(name) && !strings.Contains(lower, "public")
	}
	return last == "auth" && lower != "always-auth" || last == "pass" || last == "pwd" && len(words) > 1 || last == "pat" ||
		strings.HasSuffix(name, "Pass") || strings.HasSuffix(name, "Pwd") || strings.HasSuffix(lower, "smtppass")
}

// isKeyName knows names such as gpr.key, of which only the value can tell whether it is a secret.
func isKeyName(name string) bool {
	lower := strings.ToLower(name)
	return len(name) > len("key") && strings.HasSuffix(lower, "key") && !strings.Contains(lower, "public") &&
		!strings.Contains(lower, "signing")
}

// bundlerHost reads BUNDLE_GEMS__EXAMPLE__COM.
func bundlerHost(name string) string {
	host := strings.NewReplacer("___", "-", "__", ".").Replace(strings.ToLower(strings.TrimPrefix(name, "BUNDLE_")))
	if first, _, dotted := strings.Cut(host, "."); !dotted ||
		slices.Contains([]string{"build", "local", "gem", "mirror", "path", "jobs"}, first) {
		return ""
	}
	return host
}

// replace returns the text that stands for a secret, such that its tool still reads it, and what each placeholder in it stands for.
func (s span) replace(text string, placeholder func() string) (shown string, logins []Login) {
	swap := func(value string) string {
		logins = append(logins, Login{Placeholder: placeholder(), Value: value})
		return logins[len(logins)-1].Placeholder
	}
	switch s.form {
	case escaped:
		if value, err := url.PathUnescape(text); err == nil {
			text = value
		}
	case encoded, pair:
		plain, err := base64.StdEncoding.DecodeString(text)
		user, password, isPair := strings.Cut(string(plain), ":")
		switch {
		case err != nil || s.form == pair && !isPair:
			shown = swap(text)
			return shown, logins
		case s.form == encoded:
			shown = swap(string(plain))
		case isToken(user):
			shown = swap(user) + ":" + swap(password)
		default:
			shown = user + ":" + swap(password)
		}
		return base64.StdEncoding.EncodeToString([]byte(shown)), logins
	case literal:
	}
	shown = swap(text)
	return shown, logins
}

// MaskLog returns a log with stars for the logins in its URLs, or nil if it has none. It keeps its length, so that it can be appended to.
func MaskLog(log []byte) (masked []byte) {
	at := 0
	for line := range bytes.Lines(log) {
		if bytes.Contains(line, []byte("://")) {
			for _, s := range urlSecrets(string(line)) {
				if masked == nil {
					masked = slices.Clone(log)
				}
				copy(masked[at+s.from:], strings.Repeat("*", s.to-s.from))
			}
		}
		at += len(line)
	}
	return masked
}
