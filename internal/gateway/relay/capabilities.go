package relay

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
)

// withoutRefused takes what the relay refuses out of the capabilities at a path
// in value. A side that is not offered a thing does without it, where one that is
// refused it fails.
func withoutRefused(value jsontext.Value, path ...string) jsontext.Value {
	return editObject(value, path, func(capabilities map[string]jsontext.Value) {
		delete(capabilities, "sampling")
		delete(capabilities, "elicitation")
		delete(capabilities, "tasks")
		if extensions, ok := capabilities["extensions"]; ok {
			capabilities["extensions"] = editObject(extensions, nil, func(named map[string]jsontext.Value) {
				delete(named, "io.modelcontextprotocol/tasks")
			})
		}
	})
}

// editObject changes the object at a path in value, if there is one.
func editObject(value jsontext.Value, path []string, edit func(map[string]jsontext.Value)) jsontext.Value {
	var members map[string]jsontext.Value
	if value.Kind() != '{' || json.Unmarshal(value, &members) != nil {
		return value
	}
	switch {
	case len(path) == 0:
		edit(members)
	case members[path[0]] == nil:
		return value
	default:
		members[path[0]] = editObject(members[path[0]], path[1:], edit)
	}
	return encode(members)
}
