// Package gitfile reads git's files without running git: settings, refs, the
// index, objects and ignore rules. It runs on the host, and takes every byte
// for hostile.
package gitfile

import (
	"errors"
	"strconv"
	"strings"
)

// Setting is one assignment in a config file. Section and Name are lower case.
type Setting struct{ Section, Subsection, Name, Value string }

// Key returns the setting's name as git spells it.
func (s Setting) Key() string {
	if s.Subsection == "" {
		return s.Section + "." + s.Name
	}
	return s.Section + "." + s.Subsection + "." + s.Name
}

// Config is the settings of one file, in order. Includes are not followed.
type Config []Setting

// Get returns the last value of key.
func (c Config) Get(key string) (value string) {
	for _, s := range c {
		if s.Key() == key {
			value = s.Value
		}
	}
	return value
}

// Format returns the text of a config file with these settings.
func (c Config) Format() []byte {
	subsection := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	value := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`, "\b", `\b`)
	var out []byte
	for i, s := range c {
		switch {
		case i > 0 && s.Section == c[i-1].Section && s.Subsection == c[i-1].Subsection:
		case s.Subsection == "":
			out = append(out, "["+s.Section+"]\n"...)
		default:
			out = append(out, "["+s.Section+` "`+subsection.Replace(s.Subsection)+"\"]\n"...)
		}
		out = append(out, "\t"+s.Name+` = "`+value.Replace(s.Value)+"\"\n"...)
	}
	return out
}

// ParseKey is the reverse of Key. The setting has no value.
func ParseKey(key string) (s Setting, ok bool) {
	section, rest := takeWord(key, keySymbols)
	dot := strings.LastIndexByte(rest, '.')
	if section == "" || !strings.HasPrefix(rest, ".") || strings.ContainsAny(rest, "\n\x00") {
		return s, false
	}
	name, extra := takeWord(rest[dot+1:], keySymbols)
	if name == "" || extra != "" || !strings.Contains(letters, name[:1]) {
		return s, false
	}
	return Setting{Section: section, Subsection: strings.TrimPrefix(rest[:dot], "."), Name: name}, true
}

// ParseBool reads a value as git reads a boolean.
func ParseBool(value string) (yes, ok bool) {
	switch strings.ToLower(value) {
	case "true", "yes", "on":
		return true, true
	case "false", "no", "off", "":
		return false, true
	}
	n, err := strconv.Atoi(value)
	return err == nil && n != 0, err == nil
}

var errConfig = errors.New("not a git config file")

const (
	letters    = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	keySymbols = letters + "0123456789-"
)

// ParseConfig parses a config file. It refuses the oddities on which versions
// of git differ, so that no setting is seen by git but missed here.
func ParseConfig(data []byte) (Config, error) {
	text := strings.ReplaceAll(strings.TrimPrefix(string(data), "\ufeff"), "\r\n", "\n")
	if strings.ContainsAny(text, "\x00\r\v\f") {
		return nil, errConfig
	}
	var config Config
	var at Setting
	for ok := true; ok; {
		switch text = strings.TrimLeft(text, " \t\n"); {
		case text == "":
			return config, nil
		case text[0] == '#' || text[0] == ';':
			_, text, _ = strings.Cut(text, "\n")
		case text[0] == '[':
			at, text, ok = parseHeader(text[1:])
		case at.Section != "" && strings.Contains(letters, text[:1]):
			at.Name, text = takeWord(text, keySymbols)
			at.Value, text, ok = parseValue(strings.TrimLeft(text, " \t"))
			config = append(config, at)
		default:
			ok = false
		}
	}
	return nil, errConfig
}

func takeWord(text, symbols string) (word, rest string) {
	rest = strings.TrimLeft(text, symbols)
	return strings.ToLower(text[:len(text)-len(rest)]), rest
}

func parseHeader(text string) (at Setting, rest string, ok bool) {
	word, text := takeWord(text, keySymbols+".")
	if rest, ok = strings.CutPrefix(text, "]"); ok {
		at.Section, at.Subsection, _ = strings.Cut(word, ".")
		return at, rest, true
	}
	if text, ok = strings.CutPrefix(strings.TrimLeft(text, " \t"), `"`); !ok || strings.Contains(word, ".") {
		return at, "", false
	}
	var sub []byte
	for i := 0; i < len(text) && text[i] != '\n'; i++ {
		switch {
		case text[i] == '"':
			rest, ok = strings.CutPrefix(text[i+1:], "]")
			return Setting{Section: word, Subsection: string(sub)}, rest, ok
		case text[i] == '\\' && i+1 < len(text) && text[i+1] != '\n':
			i++
		}
		sub = append(sub, text[i])
	}
	return at, "", false
}

func parseValue(text string) (value, rest string, ok bool) {
	if text == "" || text[0] == '\n' {
		return "true", text, true
	}
	if text, ok = strings.CutPrefix(text, "="); !ok {
		return "", "", false
	}
	var out []byte
	kept, quoted := 0, false // kept is the length without trailing space
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n', !quoted && (c == '#' || c == ';'):
			return string(out[:kept]), text[i:], !quoted
		case !quoted && (c == ' ' || c == '\t'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c != '\\':
			out = append(out, c)
		case i+1 == len(text):
			return "", "", false
		case text[i+1] == '\n':
			i++
		default:
			i++
			which := strings.IndexByte(`ntb\"`, text[i])
			if which < 0 {
				return "", "", false
			}
			out = append(out, "\n\t\b\\\""[which])
		}
		kept = len(out)
	}
	return string(out[:kept]), "", !quoted
}
