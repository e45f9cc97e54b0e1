// Package policyedit adds an entry to a list in a policy file, or removes one, and leaves every
// other byte as the user wrote it. It runs on the host. Its caller checks what the new text means.
package policyedit

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ErrLayout reports a file that cannot be changed without rewriting it.
var ErrLayout = errors.New("its layout or encoding would not survive the change")

// text is a file's lines, each with its end.
type text struct {
	mark    string // of the byte order
	lines   []string
	lineEnd string
	root    *yaml.Node
}

func read(data []byte) (*text, error) {
	body, marked := strings.CutPrefix(string(data), "\ufeff")
	t := &text{lines: slices.Collect(strings.Lines(body)), lineEnd: "\n"}
	if marked {
		t.mark = "\ufeff"
	}
	if strings.Contains(body, "\r\n") {
		t.lineEnd = "\r\n"
	}
	var document yaml.Node
	if yaml.Unmarshal([]byte(body), &document) != nil || len(document.Content) != 1 || strings.Contains(body, "\x00") ||
		strings.Count(body, "\r") != strings.Count(body, "\r\n") || strings.ContainsAny(body, "\u0085\u2028\u2029") {
		return nil, ErrLayout
	}
	t.root = document.Content[0]
	return t, nil
}

func (t *text) bytes() []byte { return []byte(t.mark + strings.Join(t.lines, "")) }

// find follows keys as far as the file has them. key is that of value, and nil for the root.
func (t *text) find(keys []string) (key, value *yaml.Node, missing []string) {
	for value = t.root; len(keys) > 0 && value.Kind == yaml.MappingNode; keys = keys[1:] {
		at := 0
		for at < len(value.Content) && value.Content[at].Value != keys[0] {
			at += 2
		}
		if at == len(value.Content) {
			break
		}
		key, value = value.Content[at], value.Content[at+1]
	}
	return key, value, keys
}

// split cuts a node's line where the node starts.
func (t *text) split(node *yaml.Node) (before, from string) {
	line := []rune(t.lines[node.Line-1])
	at := min(node.Column-1, len(line))
	return string(line[:at]), string(line[at:])
}

// spelling returns a scalar as it is written, if that is simple.
func spelling(node *yaml.Node) string {
	quote := map[yaml.Style]string{yaml.SingleQuotedStyle: "'", yaml.DoubleQuotedStyle: `"`}[node.Style]
	return quote + node.Value + quote
}

// Add returns data with an entry in the list that keys lead to, such as network and allow.
func Add(data []byte, keys []string, entry string) ([]byte, error) {
	t, err := read(data)
	if err != nil {
		return nil, err
	}
	key, value, missing := t.find(keys)
	isFlow, isEmpty := value.Style&yaml.FlowStyle != 0, value.Tag == "!!null" && value.Value == ""
	switch {
	case isEmpty && key != nil:
		t.insert(key.Line, key.Column+1, missing, entry)
	case isFlow && (len(missing) > 0) == (value.Kind == yaml.MappingNode):
		t.addToFlow(value, missing, entry)
	case value.Kind == yaml.MappingNode && len(missing) > 0:
		t.insert(t.endOf(value.Content[len(value.Content)-2].Line, value.Column-1, true), value.Column-1, missing, entry)
	case value.Kind == yaml.SequenceNode && len(missing) == 0:
		t.insert(t.endOf(value.Content[len(value.Content)-1].Line, value.Column-1, false), value.Column-1, nil, entry)
	case value.Kind == yaml.ScalarNode && len(missing) == 0:
		before, from := t.split(value)
		rest, found := strings.CutPrefix(from, spelling(value))
		if !found {
			return nil, ErrLayout
		}
		t.lines[value.Line-1] = before + "[" + strconv.Quote(value.Value) + ", " + strconv.Quote(entry) + "]" + rest
	default:
		return nil, ErrLayout
	}
	return t.bytes(), nil
}

// addToFlow writes JSON, which a file in either language takes. It goes first, as that is where the parser says the value is.
func (t *text) addToFlow(value *yaml.Node, missing []string, entry string) {
	added := strconv.Quote(entry)
	for i, key := range slices.Backward(missing) {
		if i == len(missing)-1 {
			added = strconv.Quote(key) + ": [" + added + "]"
		} else {
			added = strconv.Quote(key) + ": {" + added + "}"
		}
	}
	if len(value.Content) > 0 {
		added += ", "
	}
	before, from := t.split(value)
	t.lines[value.Line-1] = before + from[:1] + added + from[1:]
}

// endOf returns the last line of what starts at a line: those that are indented further, and with dashes a list at the same depth.
func (t *text) endOf(start, indent int, dashes bool) int {
	end := start
	for i := start; i < len(t.lines); i++ {
		content := strings.TrimLeft(t.lines[i], " ")
		depth := len(t.lines[i]) - len(content)
		switch {
		case strings.TrimSpace(content) == "" || content[0] == '#':
		case depth > indent || dashes && depth == indent && strings.HasPrefix(content, "- "):
			end = i + 1
		default:
			return end
		}
	}
	return end
}

// insert puts the missing keys and the entry after a line.
func (t *text) insert(after, indent int, missing []string, entry string) {
	if !strings.HasSuffix(t.lines[after-1], "\n") {
		t.lines[after-1] += t.lineEnd
	}
	var added []string
	for _, key := range missing {
		added, indent = append(added, strings.Repeat(" ", indent)+key+":"+t.lineEnd), indent+2
	}
	spelt, _ := yaml.Marshal(entry) // a string cannot fail
	added = append(added, strings.Repeat(" ", indent)+"- "+strings.TrimSpace(string(spelt))+t.lineEnd)
	t.lines = slices.Insert(t.lines, after, added...)
}

// Remove returns data without the first plain entry that matches, in the list that keys lead to. With none, it returns data.
func Remove(data []byte, keys []string, matches func(entry string) bool) ([]byte, error) {
	t, err := read(data)
	if err != nil {
		return nil, err
	}
	_, list, missing := t.find(keys)
	entries := list.Content
	if list.Kind == yaml.ScalarNode {
		entries = []*yaml.Node{list}
	}
	at := slices.IndexFunc(entries, func(entry *yaml.Node) bool { return entry.Kind == yaml.ScalarNode && matches(entry.Value) })
	if len(missing) > 0 || list.Kind == yaml.MappingNode || at < 0 {
		return data, nil
	}
	entry := entries[at]
	before, from := t.split(entry)
	rest, found := strings.CutPrefix(from, spelling(entry))
	switch after, comma := strings.CutPrefix(strings.TrimLeft(rest, " "), ","); {
	case !found:
		return nil, ErrLayout
	case entry == list:
		t.lines[entry.Line-1] = before + "[]" + rest
	case list.Style&yaml.FlowStyle == 0:
		t.lines[entry.Line-1] = ""
	case comma:
		t.lines[entry.Line-1] = before + strings.TrimLeft(after, " ")
	default:
		t.lines[entry.Line-1] = strings.TrimSuffix(strings.TrimRight(before, " "), ",") + rest
	}
	return t.bytes(), nil
}
