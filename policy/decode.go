package policy

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
)

// decoder fills a Policy from YAML, led by its json tags and the keys table.
// Its methods take two names for a place: key, such as network.allow[2].host,
// for messages, and entry, such as network.allow.host, for the table.
type decoder struct {
	opts   ParseOptions
	source *source
	faults faults
}

func (d *decoder) fail(node *yaml.Node, key, format string, args ...any) {
	if len(d.faults) < maxFaults {
		d.faults = append(d.faults, &Error{
			File: d.source.name, Line: node.Line, Column: node.Column, Key: key, Message: fmt.Sprintf(format, args...),
		})
	}
}

func join(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// fieldsOf maps a struct's keys to its fields.
func fieldsOf(t reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field
		}
	}
	return fields
}

func (d *decoder) decode(node *yaml.Node, v reflect.Value, key, entry string) {
	d.source.mark(key, node)
	node = resolved(node)
	switch {
	case len(d.faults) >= maxFaults:
	case !strings.HasPrefix(node.Tag, "!!") || node.Tag == "!!binary":
		d.fail(node, key, "YAML reads %s as a tag; put a value that starts with ! in quotes", node.Tag)
	case isNull(node):
		d.decodeNull(node, v, key, entry)
	case isScalar(v.Type()):
		if node.Kind != yaml.ScalarNode {
			d.fail(node, key, "takes one value, not a list or keys")
		} else if err := d.setScalar(node, v, keys()[entry]); err != nil {
			d.fail(node, key, "%v", err)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(node, v.Elem(), key, entry)
	case v.Kind() == reflect.Slice:
		d.decodeList(node, v, key, entry)
	case v.Kind() == reflect.Map:
		d.decodeMap(node, v, key, entry)
	default:
		d.decodeStruct(node, v, key, entry)
	}
}

// decodeNull lets a section or a list be left empty, unless that could be read
// in two ways.
func (d *decoder) decodeNull(node *yaml.Node, v reflect.Value, key, entry string) {
	switch {
	case node.Value == "~" && keys()[entry].is(hostPath):
		d.fail(node, key, `YAML reads a bare ~ as no value; write "~" for the home folder`)
	case keys()[entry].is(restricts):
		d.fail(node, key, `is empty, which could mean "nothing" or "anything"; fill it in, or remove the key to allow anything`)
	case isScalar(v.Type()) || v.Kind() == reflect.Pointer || strings.HasSuffix(key, "]") || strings.HasSuffix(entry, "*"):
		d.fail(node, key, "has no value; give it one, or remove it")
	}
}

func (d *decoder) decodeList(node *yaml.Node, v reflect.Value, key, entry string) {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}
	info := keys()[entry]
	if info.is(filePattern) {
		items = d.patterns(items, key)
	}
	if info.is(method) && len(items) == 0 {
		d.fail(node, key, `is empty, which could mean "nothing" or "anything"; list methods, or remove the key`)
	}
	// `policy show` prints the level's defaults, which need not be added again.
	if v.IsNil() || repeatsDefaults(items, v) {
		v.Set(reflect.MakeSlice(v.Type(), 0, len(items)))
	}
	seen := map[string]bool{}
	for i := range v.Len() {
		seen[fmt.Sprint(v.Index(i))] = true
	}
	for _, item := range items {
		element := reflect.New(v.Type().Elem()).Elem()
		d.decode(item, element, indexed(key, v.Len()), entry)
		if info.is(set) {
			text := fmt.Sprint(element)
			if seen[text] {
				continue
			}
			seen[text] = true
		}
		v.Set(reflect.Append(v, element))
	}
}

func repeatsDefaults(items []*yaml.Node, v reflect.Value) bool {
	defaults, ok := reflect.TypeAssert[[]string](v)
	return ok && len(items) >= len(defaults) &&
		slices.EqualFunc(items[:len(defaults)], defaults, func(item *yaml.Node, s string) bool { return item.Value == s })
}

type keyValue struct{ key, value *yaml.Node }

// entries lists a mapping's keys and values, with those of any "<<" merged in.
func (d *decoder) entries(node *yaml.Node, key string) (list []keyValue) {
	lines := map[string]int{}
	var merges []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := resolved(pair[0]), pair[1]
		first, twice := lines[name.Value]
		switch {
		case name.Kind != yaml.ScalarNode:
			d.fail(name, key, "a key must be a word; put a value that starts with { or [ in quotes")
		case twice:
			d.fail(name, join(key, name.Value), "is set twice, here and on line %d; keep one", first)
		case name.Tag == "!!merge" && resolved(value).Kind == yaml.SequenceNode:
			merges = resolved(value).Content
		case name.Tag == "!!merge":
			merges = []*yaml.Node{value}
		default:
			list = append(list, keyValue{name, value})
		}
		lines[name.Value] = name.Line
	}
	for _, merge := range merges {
		if resolved(merge).Kind != yaml.MappingNode {
			d.fail(merge, key, "<< merges keys, and this has none")
			continue
		}
		for _, entry := range d.entries(resolved(merge), key) {
			if _, given := lines[entry.key.Value]; !given {
				lines[entry.key.Value] = entry.key.Line
				list = append(list, entry)
			}
		}
	}
	return list
}

func (d *decoder) decodeMap(node *yaml.Node, v reflect.Value, key, entry string) {
	if entry == "env" {
		node = assignmentsAsMapping(node)
	}
	if node.Kind != yaml.MappingNode {
		d.fail(node, key, "takes lines of `name: value`")
		return
	}
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	for _, pair := range d.entries(node, key) {
		name := pair.key.Value
		if err := checkText(pair.key); err != nil {
			d.fail(pair.key, key, "%v", err)
		}
		element := reflect.New(v.Type().Elem()).Elem()
		d.decode(pair.value, element, join(key, name), entry+".*")
		d.source.mark(join(key, name), pair.key)
		v.SetMapIndex(reflect.ValueOf(name), element)
	}
}

// assignmentsAsMapping reads NAME=VALUE entries, as Compose files have them.
// Anything else is returned as it is.
func assignmentsAsMapping(node *yaml.Node) *yaml.Node {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, item := range items {
		name, value := *resolved(item), *resolved(item)
		var ok bool
		if name.Value, value.Value, ok = strings.Cut(name.Value, "="); !ok {
			return node
		}
		mapping.Content = append(mapping.Content, &name, &value)
	}
	return mapping
}

func (d *decoder) decodeStruct(node *yaml.Node, v reflect.Value, key, entry string) {
	fields := fieldsOf(v.Type())
	if short := keys()[entry].short; short != "" && node.Kind == yaml.ScalarNode {
		name := &yaml.Node{Kind: yaml.ScalarNode, Value: short, Line: node.Line, Column: node.Column}
		node = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{name, node}, Line: node.Line, Column: node.Column}
	}
	if node.Kind != yaml.MappingNode {
		d.fail(node, key, "takes keys below it: %s", strings.Join(sortedKeys(fields), ", "))
		return
	}
	before := len(d.faults)
	given := map[string]*yaml.Node{}
	for _, pair := range d.entries(node, key) {
		name := pair.key.Value
		if field, known := fields[name]; known {
			given[name] = pair.value
			d.decode(pair.value, v.FieldByIndex(field.Index), join(key, name), join(entry, name))
		} else if len(d.faults) < maxFaults {
			d.fail(pair.key, key, "unknown key %.80q; %s", name, keyHint(name, entry, sortedKeys(fields)))
		}
	}
	if len(d.faults) > before {
		return
	}
	for _, name := range sortedKeys(fields) {
		if given[name] != nil || !keys()[join(entry, name)].is(required) {
			continue
		}
		if name == "version" {
			d.fail(node, key, "version is missing; start the file with `version: 1`")
		} else {
			d.fail(node, key, "%s is missing", name)
		}
	}
	if rule, ok := reflect.TypeAssert[*HostRule](v.Addr()); ok && given["host"] != nil {
		d.splitHost(given["host"], rule, key)
	}
}

// splitHost reads a host that contains a port or is a pasted URL.
func (d *decoder) splitHost(node *yaml.Node, rule *HostRule, key string) {
	short, err := ParseHostRule(rule.Host)
	switch {
	case err != nil:
		d.fail(node, key, "%v", err)
	case short.Port == 0:
	case rule.Port != 0 && rule.Port != short.Port:
		d.fail(node, key, "host says port %d and port says %d; keep one", short.Port, rule.Port)
	default:
		rule.Port = short.Port
	}
	rule.Host = short.Host
}

// keyHint says what an unknown key may have been meant as: a key of this
// section, or one that belongs in another.
func keyHint(name, section string, known []string) string {
	switch {
	case strings.Contains(name, "\u00a0"):
		return "it contains a no-break space, as pasted from a web page; retype the line"
	case section == "network.allow" && strings.Contains(name, "."):
		return fmt.Sprintf("write %[1]s:PORT without a space, or `host: %[1]s` with its settings below", name)
	case strings.Contains(name, ".") && keys()[join(section, name)].doc != "":
		return "write each part of it as a key of its own, indented below the last"
	}
	var homes []string
	for _, entry := range sortedKeys(keys()) {
		if entry == name || strings.HasSuffix(entry, "."+name) {
			homes = append(homes, strings.ReplaceAll(entry, "*", "NAME"))
		}
	}
	if len(homes) > 0 && spelling.Closest(name, known) == "" {
		return "did you mean " + strings.Join(homes, " or ") + "? Check its indentation"
	}
	return spelling.Hint(name, known)
}
