package policy

import (
	"cmp"
	"errors"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxFileSize is the largest policy file, in bytes.
const MaxFileSize = 1 << 20

// ParseOptions says where a policy file lies.
type ParseOptions struct {
	// Name is the file's name in errors.
	Name string
	// Dir is the absolute folder that relative paths start from, and Home is
	// what ~ stands for. Without them, such paths are refused.
	Dir, Home string
	// Level, if set, replaces the file's level.
	Level Level
}

// Parse reads a policy file, YAML or JSON, over the defaults of its level:
// single values replace and lists add up. It checks syntax, keys and types.
// Validate checks the rest, after any changes, and points to the file's lines.
// Errors are one or more joined *Error values.
func Parse(data []byte, opts ParseOptions) (*Policy, error) {
	src := &source{name: cmp.Or(opts.Name, "policy"), positions: map[string]position{}}
	root, fault := readDocument(data)
	if fault != nil {
		fault.File = src.name
		return nil, fault
	}
	d := &decoder{opts: opts, source: src}
	// The version and the level settle how the other keys are read.
	var head Policy
	fields := reflect.ValueOf(&head).Elem()
	for _, entry := range d.entries(root, "") {
		if name := entry.key.Value; name == "version" || name == "level" {
			d.decode(entry.value, fields.FieldByIndex(fieldsOf(fields.Type())[name].Index), name, name)
		}
	}
	if head.Version != 0 && head.Version != Version {
		d.faults = head.faults()
	}
	if len(d.faults) > 0 {
		return nil, src.locate(d.faults).err()
	}
	level := cmp.Or(opts.Level, head.Level, Standard)
	p := Default(level)
	d.decode(root, reflect.ValueOf(p).Elem(), "", "")
	if len(d.faults) > 0 {
		return nil, src.locate(d.faults).err()
	}
	p.Level, p.source = level, src
	return p, nil
}

// source remembers where a file set each key. It is not changed after Parse.
type source struct {
	name      string
	positions map[string]position
}

type position struct{ line, column int }

func (s *source) mark(key string, node *yaml.Node) {
	s.positions[key] = position{node.Line, node.Column}
}

// locate gives each fault the position of its key, or of the list entry or
// secret that lacks the key. What the file did not set gets no position.
func (s *source) locate(f faults) faults {
	for _, fault := range f {
		if s == nil || fault.Line > 0 {
			continue
		}
		at, found := s.positions[fault.Key]
		if dot := strings.LastIndexByte(fault.Key, '.'); !found && dot > 0 {
			if parent := fault.Key[:dot]; strings.HasSuffix(parent, "]") || strings.HasPrefix(parent, "secrets.") {
				at, found = s.positions[parent]
			}
		}
		if found {
			fault.File, fault.Line, fault.Column = s.name, at.line, at.column
		}
	}
	return f
}

// Fault returns an *Error about a key, with its place in the file if Parse read
// it from one. It lets a program's own checks point to lines, as Validate does.
func (p *Policy) Fault(key, message string) error {
	return p.source.locate(faults{{Key: key, Message: message}})[0]
}

// IsInFile reports whether the policy's file sets a key, rather than its level or a default.
func (p *Policy) IsInFile(key string) bool {
	fault, ok := errors.AsType[*Error](p.Fault(key, ""))
	return ok && fault.Line > 0
}
