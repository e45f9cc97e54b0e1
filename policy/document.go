package policy

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
)

// readDocument turns the bytes of a file, as any editor saves them, into one
// YAML mapping of bounded size.
func readDocument(data []byte) (*yaml.Node, *Error) {
	if len(data) > MaxFileSize {
		return nil, &Error{Message: "the file is over 1 MiB, the most that a policy may be"}
	}
	text := decodeText(data)
	if strings.Contains(text, "\x00") {
		return nil, &Error{Message: "the file is not text; save it as UTF-8"}
	}
	docs, err := parseYAML(text)
	switch {
	case err != nil:
		return nil, syntaxError(text, err)
	case len(docs) == 0:
		return nil, &Error{Message: "the file is empty; the least policy is the line `version: 1`"}
	case len(docs) > 1:
		return nil, at(docs[1], "a second document starts here; a policy is one, so remove the --- line")
	case docs[0].Kind != yaml.MappingNode:
		return nil, at(docs[0], "a policy is lines of `key: value`, starting with `version: 1`")
	}
	if expandedSize(docs[0], map[*yaml.Node]int{}) > maxExpanded {
		return nil, &Error{Message: "its aliases refer to themselves, or expand to over 4 MiB"}
	}
	return docs[0], nil
}

func at(node *yaml.Node, message string) *Error {
	return &Error{Line: node.Line, Column: node.Column, Message: message}
}

// decodeText leaves U+FFFD for bytes of an unknown encoding. They do no harm in
// a comment, and the decoder refuses them in a value.
func decodeText(data []byte) string {
	text := string(data)
	if len(data) >= 2 && len(data)%2 == 0 {
		var order binary.ByteOrder
		switch {
		case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
			order = binary.LittleEndian
		case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
			order = binary.BigEndian
		}
		if order != nil {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			text = string(utf16.Decode(units))
		}
	}
	text = strings.TrimRight(strings.TrimLeft(strings.ToValidUTF8(text, "\ufffd"), "\ufeff"), "\x1a")
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	if strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text)) {
		return jsonAsYAML(text)
	}
	return text
}

// jsonAsYAML repairs what JSON allows and YAML does not: tabs before a value,
// escaped slashes and escaped surrogate pairs.
func jsonAsYAML(text string) string {
	text = strings.ReplaceAll(text, "\t", " ")
	if !strings.Contains(text, `\`) {
		return text
	}
	return regexp.MustCompile(`\\[\\/]|\\u[dD][89abAB]..\\u[dD][c-fC-F]..`).ReplaceAllStringFunc(text, func(escape string) string {
		var s string
		if escape == `\\` || json.Unmarshal([]byte(`"`+escape+`"`), &s) != nil {
			return escape
		}
		return s
	})
}

// parseYAML returns the documents that are not empty, two at most.
func parseYAML(text string) (docs []*yaml.Node, err error) {
	dec := yaml.NewDecoder(bytes.NewReader([]byte(text)))
	for len(docs) < 2 {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			docs = append(docs, doc.Content[0])
		}
	}
	return docs, nil
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

// syntaxError finds the line at fault. The parser names the line where the
// enclosing block began, if any, so this looks for the shortest start of the
// file that fails in the same way.
func syntaxError(text string, cause error) *Error {
	lines := strings.SplitAfter(text, "\n")
	message := strings.TrimPrefix(cause.Error(), "yaml: ")
	index := 0
	if where, rest, ok := strings.Cut(message, ": "); ok && strings.HasPrefix(where, "line ") {
		named, _ := strconv.Atoi(where[len("line "):])
		index, message = min(max(named-1, 0), len(lines)-1), rest
	}
	if len(text) <= MaxFileSize/8 {
		index += sort.Search(len(lines)-index-1, func(n int) bool {
			_, err := parseYAML(strings.Join(lines[:index+n+1], ""))
			return err != nil && err.Error() == cause.Error()
		})
	}
	line := lines[index]
	body := strings.TrimLeft(line, " \t\u00a0")
	switch indent := line[:len(line)-len(body)]; {
	case strings.Contains(indent, "\t"):
		message = "the line is indented with a tab; YAML takes only spaces"
	case strings.Contains(indent, "\u00a0"):
		message = "the line is indented with no-break spaces, as pasted from a web page; retype them"
	case strings.HasPrefix(body, "```"):
		message = "the line is a Markdown code fence; remove it and the one that closes it"
	case strings.Contains(strings.Join(lines[max(index-1, 0):index+1], ""), ":\u00a0"):
		message = "a no-break space follows a colon on this line or the last, as pasted from a web page; retype it"
	case foreignComment(lines[:index+1]):
		message = "a line here or above starts with // or /*, and a comment starts with #"
	case strings.Contains(line, "*") && (strings.Contains(message, "alphabetic") || strings.Contains(message, "anchor")):
		message = `a value that starts with * needs quotes, as in "*.example.com"`
	case strings.Contains(message, "expected key"), strings.Contains(message, "expected '-'"):
		message += "; check the line's indentation"
	case strings.Contains(message, "mapping values"):
		message += `; check the indentation, put a space after each key's colon, and quote a value that holds ": "`
	}
	return &Error{Line: index + 1, Column: len(line) - len(body) + 1, Message: "not valid YAML: " + message}
}

// foreignComment looks at the last three lines, since YAML takes a comment of
// another language for a value, and with it a JSON file's opening brace, and
// fails only at what follows.
func foreignComment(lines []string) bool {
	return slices.ContainsFunc(lines[max(len(lines)-3, 0):], func(line string) bool {
		line = strings.TrimSpace(line)
		return strings.HasPrefix(line, "//") || strings.HasPrefix(line, "/* ")
	})
}

const maxExpanded = 4 * MaxFileSize

// expandedSize is roughly the length of a node with its aliases written out. It
// visits each node once.
func expandedSize(node *yaml.Node, known map[*yaml.Node]int) int {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if size, ok := known[node]; ok {
		return size
	}
	if node.Anchor != "" {
		known[node] = maxExpanded + 1 // what a cycle finds
	}
	size := len(node.Value) + 4
	for _, child := range node.Content {
		size = min(size+expandedSize(child, known), maxExpanded+1)
	}
	if node.Anchor != "" {
		known[node] = size
	}
	return size
}
