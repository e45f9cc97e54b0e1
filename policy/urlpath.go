package policy

import (
	"errors"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/glassroom-sandbox/glassroom/internal/base/glob"
)

// maxURLPath bounds a path that rules are matched against.
const maxURLPath = 16 << 10

// urlPath is a path, or a pattern for one, in each way that servers read it.
// Origins get paths unchanged, so a rule allows one only if it matches however
// the origin reads it, and sets its conditions if it matches in any way.
type urlPath struct {
	// literal is split at "/" only, so that %2f stays within its segment.
	literal []string
	// decoded is split at %2f and backslashes too.
	decoded []string
	// bare is decoded without ";parameters", which Java servers drop.
	bare []string
	// loose is bare as the most forgiving router reads it: decoded to the end,
	// in lower case and without empty segments.
	loose []string
}

var (
	errDotSegment = errors.New(`the path has a ".." segment, or one that a server could read so`)
	errPathSyntax = errors.New("the path is not well formed")
)

func parseURLPath(escaped string) (urlPath, error) {
	var p urlPath
	rest, ok := strings.CutPrefix(escaped, "/")
	if !ok || len(escaped) > maxURLPath || strings.ContainsAny(escaped, "?#") {
		return p, errPathSyntax
	}
	for raw := range strings.SplitSeq(rest, "/") {
		segment, err := url.PathUnescape(raw)
		if err != nil || !utf8.ValidString(segment) || strings.ContainsFunc(segment, unicode.IsControl) {
			return p, errPathSyntax
		}
		parts := strings.Split(strings.ReplaceAll(segment, `\`, "/"), "/")
		p.decoded = append(p.decoded, parts...)
		if len(parts) == 2 && strings.HasPrefix(segment, "@") {
			// npm writes @scope/name as one segment, and means two.
			p.literal = append(p.literal, parts...)
		} else {
			p.literal = append(p.literal, segment)
		}
	}
	for _, segment := range p.decoded {
		bare, _, _ := strings.Cut(segment, ";")
		p.bare = append(p.bare, bare)
		if segment == "." {
			continue // apt asks for these, and they lead nowhere else
		}
		unwrapped, ok := unwrap(segment)
		if !ok {
			return p, errPathSyntax
		}
		for part := range strings.SplitSeq(unwrapped, "/") {
			if end := strings.IndexAny(part, ";?#\x00"); end >= 0 {
				part = part[:end]
			}
			switch part = strings.TrimSpace(part); {
			case part == "":
			case only(part, ". "):
				return p, errDotSegment
			default:
				p.loose = append(p.loose, strings.ToLower(part))
			}
		}
	}
	return p, nil
}

// unwrap undoes the repeated escaping and the look-alike characters that a
// chain of servers may undo. It fails on more layers than any honest path has.
func unwrap(segment string) (string, bool) {
	for range 4 {
		next := unescapeValid(segment)
		if next == segment {
			return strings.Map(plainPunctuation, segment), true
		}
		segment = next
	}
	return "", false
}

// unescapeValid decodes each valid escape and leaves any other "%" alone.
func unescapeValid(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	var out strings.Builder
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+3 <= len(s) {
			if b, err := url.PathUnescape(s[i : i+3]); err == nil {
				out.WriteString(b)
				i += 2
				continue
			}
		}
		out.WriteByte(s[i])
	}
	return out.String()
}

func plainPunctuation(r rune) rune {
	switch r {
	case '\u2024', '\u2025', '\ufe52', '\uff0e':
		return '.'
	case '\\', '\ufe68', '\uff0f', '\uff3c':
		return '/'
	}
	return r
}

// matchSegment keeps * from matching an empty or "." segment, which servers drop.
func matchSegment(pattern, segment string) bool {
	return (segment != "" && segment != "." || pattern == segment) && glob.Text(pattern, segment)
}

func (p urlPath) surelyMatches(path urlPath) bool {
	return glob.Segments(p.literal, path.literal, matchSegment) &&
		glob.Segments(p.decoded, path.decoded, matchSegment) &&
		glob.Segments(p.bare, path.bare, matchSegment)
}

func (p urlPath) mayMatch(path urlPath) bool {
	return glob.Segments(p.loose, path.loose, matchSegment) ||
		glob.Segments(p.literal, path.literal, matchSegment) ||
		glob.Segments(p.decoded, path.decoded, matchSegment)
}
