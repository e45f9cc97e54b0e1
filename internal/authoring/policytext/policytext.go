// Package policytext writes policies, and parts of them, as YAML that a person
// would write. It runs on the host.
package policytext

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// width is the longest list or section that is written on one line.
const width = 72

// Full writes every key of a policy.
func Full(p *policy.Policy) string { return render(tree(p)) }

// Beyond writes only what a policy sets or adds over base. comments go above
// the keys that they are mapped from, such as "network.allow".
func Beyond(p, base *policy.Policy, comments map[string]string) string {
	node := tree(p)
	if !subtract(node, tree(base)) {
		return ""
	}
	annotate(node, "", comments)
	return render(node)
}

// tree goes by way of JSON, so that a policy's encoding is defined once.
func tree(p *policy.Policy) *yaml.Node {
	data, err := json.Marshal(p)
	if err != nil {
		// Only a number that Validate refuses fails to encode.
		return &yaml.Node{Kind: yaml.ScalarNode, Value: err.Error()}
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	node := read(dec)
	// The encoding leaves these out when they set no limit, which in a file would
	// mean the level's limit.
	usual := policy.Default(p.Level)
	lift := func(section, key string, lifted bool) {
		if mapping := valueOf(node, section); lifted {
			mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key},
				&yaml.Node{Kind: yaml.ScalarNode, Value: "none"})
		}
	}
	lift("limits", "processes", p.Limits.Processes == 0)
	lift("network", "rate", p.Network.Rate == policy.Rate{} && usual.Network.Rate != policy.Rate{})
	return node
}

func read(dec *json.Decoder) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode}
	token, _ := dec.Token() // the text is what Marshal has just written
	switch token := token.(type) {
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for dec.More() {
			node.Content = append(node.Content, read(dec))
		}
		_, _ = dec.Token()
	case string:
		node.Tag, node.Value = "!!str", token
		if plain.Line(token) != token || strings.ContainsAny(token, "\u2018\u2019\u201c\u201d\u201e") ||
			strings.IndexAny(token, "*!<") == 0 {
			node.Style = yaml.DoubleQuotedStyle
		}
	case json.Number:
		node.Value = token.String()
	case bool:
		node.Value = strconv.FormatBool(token)
	default:
		node.Value = "null"
	}
	return node
}

func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && pair[0].Value == key {
			return pair[1]
		}
	}
	return nil
}

func equal(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, equal)
}

// subtract removes from node what base has too, and reports whether anything is
// left.
func subtract(node, base *yaml.Node) bool {
	switch {
	case base == nil:
		return true
	case equal(node, base):
		return false
	case node.Kind == yaml.SequenceNode:
		if n := len(base.Content); n <= len(node.Content) && slices.EqualFunc(node.Content[:n], base.Content, equal) {
			node.Content = node.Content[n:]
		}
	case node.Kind == yaml.MappingNode:
		var kept []*yaml.Node
		for pair := range slices.Chunk(node.Content, 2) {
			if subtract(pair[1], valueOf(base, pair[0].Value)) {
				kept = append(kept, pair...)
			}
		}
		node.Content = kept
		return len(kept) > 0
	}
	return true
}

func annotate(node *yaml.Node, prefix string, comments map[string]string) {
	if node.Kind != yaml.MappingNode {
		return
	}
	for pair := range slices.Chunk(node.Content, 2) {
		pair[0].HeadComment = comments[prefix+pair[0].Value]
		annotate(pair[1], prefix+pair[0].Value+".", comments)
	}
}

func render(node *yaml.Node) string {
	arrange(node, "", 0)
	var out strings.Builder
	enc := yaml.NewEncoder(&out)
	enc.SetIndent(2)
	if err := enc.Encode(node); err != nil {
		return "# " + err.Error() + "\n"
	}
	return out.String()
}

// arrange shortens what has a short form, puts small things on one line, and
// returns the length that node would have on one.
func arrange(node *yaml.Node, key string, depth int) (length int) {
	if host := valueOf(node, "host"); host != nil && key == "allow" && depth == 3 {
		if port := valueOf(node, "port"); len(node.Content) == 2 {
			*node = *host
		} else if port != nil && len(node.Content) == 4 && !strings.Contains(host.Value, ":") {
			*node = *host
			node.Value += ":" + port.Value
		}
	}
	if key == "method" && node.Kind == yaml.SequenceNode && len(node.Content) == 1 {
		*node = *node.Content[0]
	}
	length = len(node.Value) + 2
	for i, child := range node.Content {
		childKey := key
		if node.Kind == yaml.MappingNode {
			childKey = node.Content[i&^1].Value
		}
		length += arrange(child, childKey, depth+1)
	}
	isList := node.Kind == yaml.SequenceNode
	scalars := !slices.ContainsFunc(node.Content, func(child *yaml.Node) bool { return child.Kind != yaml.ScalarNode })
	switch {
	case key == "graphql" && strings.Contains(node.Value, "\n") && !strings.ContainsFunc(node.Value, needsQuotes):
		node.Style = yaml.LiteralStyle
		return length + width // so that its rule is not put on one line
	case node.Kind == yaml.ScalarNode:
	case isList && scalars && (length <= width || key == "hide"), !isList && depth > 2 && length <= width:
		node.Style = yaml.FlowStyle
	}
	return length
}

func needsQuotes(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }
