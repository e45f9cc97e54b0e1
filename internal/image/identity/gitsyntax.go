package identity

import "strings"

// gitSetting is one assignment in a git configuration file. Section and key are
// in lower case.
type gitSetting struct {
	section, subsection, key, value string
}

func (s gitSetting) is(section, key string) bool { return s.section == section && s.key == key }

// parseGitConfig reads the syntax of git-config(1), skipping what it cannot.
func parseGitConfig(text string) []gitSetting {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	var settings []gitSetting
	var s gitSetting
	for {
		text = strings.TrimLeft(text, " \t\n")
		end := strings.IndexAny(text, "=\n#;")
		switch {
		case strings.HasPrefix(text, "["):
			s.section, s.subsection, text = gitHeader(text[1:])
		case end < 0:
			return settings
		case text[end] == '=':
			s.key = strings.ToLower(strings.TrimSpace(text[:end]))
			s.value, text = gitValue(text[end+1:])
			settings = append(settings, s)
		default:
			_, text, _ = strings.Cut(text, "\n")
		}
	}
}

// gitHeader reads a section's header from just after its opening bracket.
func gitHeader(text string) (section, subsection, rest string) {
	end := strings.IndexAny(text, "\"]\n")
	if end < 0 {
		return "", "", ""
	}
	section = strings.ToLower(strings.TrimSpace(text[:end]))
	if text[end] != '"' {
		return section, "", text[end+1:]
	}
	var sub strings.Builder
	for end++; end < len(text) && text[end] != '"' && text[end] != '\n'; end++ {
		if text[end] == '\\' && end+1 < len(text) {
			end++
		}
		sub.WriteByte(text[end])
	}
	return section, sub.String(), strings.TrimPrefix(text[end:], `"]`)
}

// gitValue reads a value from just after its equals sign.
func gitValue(text string) (value, rest string) {
	var out []byte
	quoted, kept := false, 0 // out[kept:] is unquoted white space
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c == '\n', !quoted && (c == '#' || c == ';'):
			return string(out[:kept]), text[i:]
		case !quoted && (c == ' ' || c == '\t'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c == '\\' && i+1 < len(text):
			i++
			if escape := strings.IndexByte("ntb", text[i]); escape >= 0 {
				out = append(out, "\n\t\b"[escape])
			} else if text[i] != '\n' {
				out = append(out, text[i])
			}
		default:
			out = append(out, c)
		}
		kept = len(out)
	}
	return string(out[:kept]), ""
}
