package policy

import (
	"encoding"
	"encoding/json"
	"reflect"
)

// schema is the part of JSON Schema that describes a policy file.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Const       int                `json:"const,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Minimum     *int               `json:"minimum,omitempty"`
	Maximum     int                `json:"maximum,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Additional  json.RawMessage    `json:"additionalProperties,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
}

// Schema returns the JSON Schema of a policy file, for editors. It describes
// the usual spellings: Parse takes more, and Validate checks more.
func Schema() []byte {
	s := schemaOf(reflect.TypeFor[Policy](), "")
	s.Dialect, s.Title, s.Type = "https://json-schema.org/draft/2020-12/schema", "Glassroom policy", []string{"object"}
	s.Properties["version"].Const = Version
	data, _ := json.MarshalIndent(s, "", "  ") // it contains nothing that can fail to encode
	return append(data, '\n')
}

func schemaOf(t reflect.Type, entry string) *schema {
	info := keys()[entry]
	s := &schema{Description: info.doc}
	value := reflect.New(t)
	_, isText := reflect.TypeAssert[encoding.TextUnmarshaler](value)
	c, isChoice := reflect.TypeAssert[choice](value)
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return schemaOf(t.Elem(), entry)
	case isChoice:
		s.Enum = c.choices()
	case isText:
		s.Type = []string{"string", "integer"}
	case info.is(verbatim):
		s.Type = []string{"string", "number", "boolean"}
	case kind == reflect.String:
		s.Type = []string{"string"}
	case kind == reflect.Bool:
		s.Type = []string{"boolean"}
	case kind == reflect.Uint16:
		s.Type, s.Minimum, s.Maximum = []string{"integer"}, new(1), 65535
	case kind == reflect.Slice:
		item := schemaOf(t.Elem(), entry)
		s.AnyOf = []*schema{{Type: orNull("array", info), Items: item}, item}
	case kind == reflect.Map:
		s.Type = orNull("object", info)
		s.Additional, _ = json.Marshal(schemaOf(t.Elem(), entry+".*"))
	case kind == reflect.Struct:
		s.Type, s.Properties, s.Additional = orNull("object", info), map[string]*schema{}, json.RawMessage("false")
		fields := fieldsOf(t)
		for _, name := range sortedKeys(fields) {
			s.Properties[name] = schemaOf(fields[name].Type, join(entry, name))
			if keys()[join(entry, name)].is(required) {
				s.Required = append(s.Required, name)
			}
		}
		if info.short != "" {
			return &schema{AnyOf: []*schema{s.Properties[info.short], s}}
		}
	default:
		s.Type, s.Minimum = []string{"integer"}, new(0)
		if kind == reflect.Float64 {
			s.Type = []string{"number"}
		}
		if info.is(limit) {
			return &schema{Description: info.doc, AnyOf: []*schema{s, {Enum: []string{none}}}}
		}
	}
	return s
}

func orNull(kind string, info keyInfo) []string {
	if info.is(restricts) {
		return []string{kind}
	}
	return []string{kind, "null"}
}
