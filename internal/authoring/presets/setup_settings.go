package presets

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// table has an agent's settings. Their keys are the agent's to define, and those that Glassroom does not know pass through.
type table = map[string]any

const (
	maxSettings = 1 << 20
	// maxState is for Claude Code's .claude.json, which grows with every project.
	maxState = 64 << 20
)

// tableAt returns the table under some keys, or nil.
func tableAt(t table, keys ...string) table {
	for _, key := range keys {
		t, _ = t[key].(table)
	}
	return t
}

func textAt(t table, key string) string {
	text, _ := t[key].(string)
	return text
}

func sortedKeys(t table) []string { return slices.Sorted(maps.Keys(t)) }

// only returns those of the keys that a table has.
func only(t table, keys ...string) table {
	kept := table{}
	for _, key := range keys {
		if value, has := t[key]; has {
			kept[key] = value
		}
	}
	return kept
}

func remove(t table, keys ...string) {
	for _, key := range keys {
		delete(t, key)
	}
}

func mergeInto(settings, layer table) {
	for key, value := range layer {
		if inner := tableAt(layer, key); inner != nil && tableAt(settings, key) != nil {
			mergeInto(tableAt(settings, key), inner)
		} else {
			settings[key] = value
		}
	}
}

// readSettings reads TOML, or JSON with comments. It returns an empty table for a file that is absent or cannot be used.
func (s *setup) readSettings(host string, limit int64) table {
	settings, target := table{}, s.follow(host)
	if target == "" {
		return settings
	}
	data, err := project.ReadFile(target, limit)
	if err != nil {
		s.leaveOut(host, fmt.Sprintf("it is not a readable file of at most %d MiB", limit>>20))
		return settings
	}
	if data = bytes.TrimPrefix(data, []byte("\ufeff")); len(bytes.TrimSpace(data)) == 0 {
		return settings
	}
	format := "JSON"
	if filepath.Ext(host) == ".toml" {
		format, err = "TOML", toml.Unmarshal(data, &settings)
	} else {
		err = decodeJSON(data, &settings)
	}
	if err != nil || settings == nil {
		s.leaveOut(host, "it is not valid "+format) // the parser's own words may quote a credential
		return table{}
	}
	return settings
}

func decodeJSON(data []byte, settings *table) error {
	var err error
	if !json.Valid(data) {
		data, err = hujson.Standardize(append(data, '\n'))
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return errors.Join(err, decoder.Decode(settings))
}

// addSettings gives the home settings that have no credentials.
func (s *setup) addSettings(inside string, settings table) {
	s.add(policy.SetupFile{Path: "~/" + inside, Content: encodeSettings(inside, settings), Settings: true})
}

func (s *setup) addCleaned(inside string, settings table) {
	s.clean(path.Base(inside), settings)
	s.addSettings(inside, settings)
}

// encodeSettings cannot fail for what was decoded from the same format.
func encodeSettings(name string, settings table) string {
	if path.Ext(name) == ".toml" {
		text, _ := toml.Marshal(settings)
		return string(text)
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(settings)
	return text.String()
}

// clean takes the credentials out of settings, whatever they are for, and brings the scripts that they run.
// file says in notes where they are from.
func (s *setup) clean(file string, settings table) {
	for _, key := range sortedKeys(settings) {
		value := settings[key]
		delete(settings, key)
		if inner, isTable := value.(table); isTable && slices.Contains([]string{"env", "environment", "set", "headers"}, key) {
			s.dropCredentials(file, inner)
		}
		if text, isText := value.(string); isText && certainName().MatchString(key) && isCredential(key, text) && !isReference(text) {
			s.known = append(s.known, text)
			s.note("%s in %s stays out: it is a credential", key, file)
			continue
		}
		if key == "command" || key == "notify" { // not the scripts that a permission names, which may be there to be denied
			words, _ := value.([]any)
			for _, word := range append(slices.Clone(words), value) {
				word, _ := word.(string)
				s.bringScripts(word)
			}
		}
		settings[s.moved(maskText(key, true))] = s.cleanValue(file, value)
	}
}

func (s *setup) cleanValue(file string, value any) any {
	switch value := value.(type) {
	case table:
		s.clean(file, value)
	case []any:
		for i := range value {
			if flag, _ := value[max(i-1, 0)].(string); i > 0 && strings.HasPrefix(flag, "--") && certainName().MatchString(flag) {
				value[i] = leftOut
			}
			value[i] = s.cleanValue(file, value[i])
		}
	case string:
		masked := maskText(value, true)
		if masked != value {
			s.note("%s has a credential, which is masked inside", file)
		}
		return s.moved(masked)
	}
	return value
}

// dropCredentials removes the variables or headers whose values are credentials.
func (s *setup) dropCredentials(file string, pairs table) {
	for _, name := range sortedKeys(pairs) {
		if value := textAt(pairs, name); isCredential(name, value) && !isReference(value) {
			s.known = append(s.known, value)
			delete(pairs, name)
			if !s.sets(name) {
				s.note("%s in %s stays out: it is a credential; to use it, export it and add --secret %[1]s@HOST", name, file)
			}
		}
	}
}

// moved rewrites the paths in the agent's folder, which is in its usual place inside.
func (s *setup) moved(text string) string {
	return strings.ReplaceAll(text, s.dir+"/", policy.HomeRef+"/"+s.inside+"/")
}
