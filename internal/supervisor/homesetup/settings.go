package homesetup

import (
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// table has an agent's settings, whose keys are the agent's to define.
type table = map[string]any

// merge gives the home's settings the caller's keys as they are now, and takes away those that were only there before.
// The agent keeps its own state in the same files, so other keys stay.
func (r *restorer) merge(name, before, now string) error {
	wanted, err := decode(name, now)
	if err != nil {
		return err
	}
	dropped, _ := decode(name, before) // a forged list only leaves old keys in place
	text, _, unreadable := r.read(name)
	settings, err := decode(name, text)
	if err != nil || unreadable != nil {
		if err := r.moveAside(name); err != nil {
			return err
		}
		settings = table{}
	}
	old, _ := encode(name, settings)
	overlay(settings, dropped, wanted)
	merged, err := encode(name, settings)
	if err != nil || merged == old {
		return err
	}
	return r.write(name, merged, 0o600)
}

func overlay(settings, before, now table) {
	for key, was := range before {
		if _, stays := now[key]; stays {
			continue
		}
		inner, isTable := settings[key].(table)
		if was, wasTable := was.(table); isTable && wasTable {
			if overlay(inner, was, nil); len(inner) > 0 {
				continue
			}
		}
		delete(settings, key)
	}
	for key, value := range now {
		inner, isTable := settings[key].(table)
		if wanted, wantsTable := value.(table); isTable && wantsTable {
			was, _ := before[key].(table)
			overlay(inner, was, wanted)
		} else {
			settings[key] = value
		}
	}
}

const (
	// maxDepth bounds nesting, since indenting what is nested takes the square of its size.
	maxDepth = 64
	// maxTOML is lower than maxFile, since a table's keys take the square of their number to read.
	maxTOML = 256 << 10
)

var errTooLarge = errors.New("the settings are too large or too deeply nested")

func decode(name, text string) (settings table, err error) {
	switch {
	case strings.TrimSpace(text) == "":
	case path.Ext(name) == ".toml" && len(text) > maxTOML:
		err = errTooLarge
	case path.Ext(name) == ".toml":
		err = toml.Unmarshal([]byte(text), &settings)
	default:
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		err = decoder.Decode(&settings)
	}
	if err == nil && tooDeep(settings, maxDepth) {
		err = errTooLarge
	}
	if err != nil || settings == nil {
		return table{}, err
	}
	return settings, nil
}

func tooDeep(value any, room int) bool {
	var members []any
	switch value := value.(type) {
	case table:
		members = slices.Collect(maps.Values(value))
	case []any:
		members = value
	}
	return room < 0 || slices.ContainsFunc(members, func(member any) bool { return tooDeep(member, room-1) })
}

func encode(name string, settings table) (string, error) {
	if path.Ext(name) == ".toml" {
		text, err := toml.Marshal(settings)
		return string(text), err
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(settings)
	return text.String(), err
}
