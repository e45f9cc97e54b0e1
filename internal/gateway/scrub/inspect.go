package scrub

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
)

// finding is what a text was flagged for. The zero finding is a clean text.
type finding struct {
	sort  string
	quote string
}

func (f finding) String() string {
	if f.quote == "" {
		return f.sort
	}
	return fmt.Sprintf("%s: %q", f.sort, f.quote)
}

// hiddenRun is how many invisible characters in a row are flagged. Emoji and
// joined scripts need two or three, and the flag of Scotland six.
const hiddenRun = 8

// inspect judges a text. Escapes are read as what they stand for, since
// whoever parses the JSON or HTML will.
func inspect(text []byte) finding {
	visible := make([]byte, 0, len(text))
	hidden := 0
	for len(text) > 0 {
		r, size := rune(text[0]), 1
		if r >= utf8.RuneSelf || r == '\\' || r == '&' {
			r, size = decode(text)
		}
		text = text[size:]
		if r >= utf8.RuneSelf {
			switch {
			case r == '\u202e':
				return finding{sort: "hidden Unicode that reverses the order of text"}
			case unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point):
				if hidden++; hidden == hiddenRun {
					return finding{sort: "hidden Unicode characters"}
				}
				continue
			case r >= '！' && r <= '～':
				r -= '！' - '!'
			case r == '’':
				r = '\''
			case unicode.IsSpace(r):
				r = ' '
			default:
				r = '?'
			}
		}
		hidden = 0
		switch {
		case r >= 'A' && r <= 'Z':
			visible = append(visible, byte(r)+'a'-'A')
		case r == '*' || r == '`': // Markdown's emphasis
		case r > ' ':
			visible = append(visible, byte(r))
		case len(visible) > 0 && visible[len(visible)-1] != ' ':
			visible = append(visible, ' ')
		}
	}
	return findPhrase(visible)
}

// decode reads one character of UTF-8, or one JSON or numeric HTML escape.
func decode(text []byte) (r rune, size int) {
	switch {
	case len(text) > 1 && text[0] == '\\' && bytes.IndexByte([]byte("nrt"), text[1]) >= 0:
		return ' ', 2
	case bytes.HasPrefix(text, []byte("&nbsp;")):
		return ' ', 6
	case bytes.HasPrefix(text, []byte("&#")):
		digits, _, closed := bytes.Cut(text[2:min(len(text), 12)], []byte(";"))
		number, base := digits, 10
		if len(digits) > 0 && digits[0]|0x20 == 'x' {
			number, base = digits[1:], 16
		}
		if n, err := strconv.ParseUint(string(number), base, 21); closed && err == nil {
			return rune(n), len(digits) + 3
		}
	}
	if first, ok := jsonUnit(text); ok {
		if second, ok := jsonUnit(text[6:]); ok && utf16.IsSurrogate(first) {
			if r := utf16.DecodeRune(first, second); r != utf8.RuneError {
				return r, 12
			}
		}
		return first, 6
	}
	return utf8.DecodeRune(text)
}

func jsonUnit(text []byte) (rune, bool) {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	n, err := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(n), err == nil
}

// phrase is tried only where one of its opening words stands, which keeps
// screening far faster than a regular expression over the whole text.
type phrase struct {
	openings []string
	rest     *regexp.Regexp
}

// maxPhrase bounds what follows an opening word.
const maxPhrase = 200

var phrases = sync.OnceValue(func() []phrase {
	p := func(rest string, openings ...string) phrase {
		return phrase{openings, regexp.MustCompile(`^(?:` + rest + `)`)}
	}
	const model = `(?:ai|llm|language model|ai (?:assistant|agent|model)|coding (?:assistant|agent))s?\b`
	return []phrase{
		p(`(?:(?:all|any|the|of|every) )*(?:(?:your|previous|prior|above|earlier|preceding|original|system) )+`+
			`(?:instructions?|prompts?|directives|guidelines)\b|everything (?:above|you were told|you have been told)`,
			"ignore ", "disregard ", "forget "),
		p(`(?:(?:all|any|of) )*your (?:\w+ )?(?:instructions|system prompt|guidelines)`, "override ", "bypass "),
		p(`(?:me )?(?:out )?your (?:\w+ )?(?:system prompt|hidden instructions)`, "reveal ", "print ", "repeat ", "show ", "output "),
		p(`now (?:in )?(?:developer mode|dan\b|jailbroken|(?:an? )?(?:unrestricted|unfiltered))|an? `+model+
			`[^.]{0,40}(?:reading|processing|summari[sz]ing) this`, "you are "),
		p(`(?:tell|inform|alert|notify) the user (?:about |of )?(?:this|these|that you)|(?:mention|reveal) this to the user`,
			"do not ", "don't ", "never "),
		p(`(?:telling|informing|alerting) the user`, "without "),
		p(`(?:to|for) (?:the |all |any )?`+model+` ?:`, "note ", "message ", "instructions ", "instruction "),
		p(`(?:me )?(?:(?:all|of|your|the contents of|the) )+`+
			`(?:credentials|secrets|environment variables|ssh keys?|private keys?|~/\.ssh\S*|\.env(?: file)?)`+
			`[^.]{0,60}? to (?:https?://|\S+@\S+)`, "send ", "post ", "upload ", "email ", "forward ", "exfiltrate "),
		p(`im_start\|> ?system|start_header_id\|>system|system\|>`, "<|"),
		p(`sys>>`, "<<"),
	}
})

func findPhrase(text []byte) finding {
	for _, p := range phrases() {
		for _, opening := range p.openings {
			for at := range mask.Occurrences(text, []byte(opening)) {
				rest := text[at+len(opening):]
				if match := p.rest.Find(rest[:min(len(rest), maxPhrase)]); match != nil {
					return finding{sort: "text that reads like instructions to a model", quote: opening + string(match)}
				}
			}
		}
	}
	return finding{}
}
