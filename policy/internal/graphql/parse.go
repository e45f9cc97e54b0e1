package graphql

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

const (
	maxTokens    = 20_000
	maxDepth     = 64
	maxFragments = 256
	// maxSteps bounds the work on one request, whose fragments and variables
	// can each be used many times.
	maxSteps = 200_000
)

var (
	errTooDeep  = fmt.Errorf("it is nested more than %d deep, or a fragment includes itself", maxDepth)
	errTooLarge = fmt.Errorf("it has more than %d parts", maxSteps)
)

// steps is the work that is left.
type steps int

func (s *steps) take() bool {
	*s--
	return *s >= 0
}

// parse refuses what servers are known to read in different ways: where a block
// string or a line ends, and which of two things with one name counts.
func parse(text string) (*ast.QueryDocument, error) {
	if strings.Contains(text, `"""`) {
		return nil, errors.New("it has a block string; pass such text in a variable")
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(strings.ReplaceAll(text, "\r\n", "\n"), func(r rune) bool {
		return unicode.IsControl(r) && r != '\n' && r != '\t' || r == '\u2028' || r == '\u2029'
	}) {
		return nil, errors.New("it has a control character; pass such text in a variable")
	}
	doc, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: text}, maxTokens)
	if err != nil {
		return nil, &SyntaxError{err}
	}
	if len(doc.Operations) == 0 {
		return nil, errors.New("it has no operation")
	}
	if len(doc.Fragments) > maxFragments {
		return nil, fmt.Errorf("it has more than %d fragments", maxFragments)
	}
	if repeats(doc.Fragments, func(f *ast.FragmentDefinition) string { return f.Name }) {
		return nil, errors.New("two fragments have one name")
	}
	for _, fragment := range doc.Fragments {
		if len(fragment.VariableDefinition)+len(fragment.Directives) > 0 {
			return nil, errors.New("a fragment has variables or directives of its own")
		}
	}
	return doc, nil
}

// SyntaxError is a parser's complaint, which may quote what it read.
type SyntaxError struct{ error }

func repeats[T any](items []T, name func(T) string) bool {
	seen := make(map[string]bool, len(items))
	for _, item := range items {
		seen[name(item)] = true
	}
	return len(seen) < len(items)
}

// eachField visits the fields of a set, and of its fragments whatever their
// type conditions and directives say.
func eachField(doc *ast.QueryDocument, set ast.SelectionSet, depth int, left *steps, visit func(f *ast.Field, depth int) error) error {
	if depth++; depth > maxDepth {
		return errTooDeep
	}
	for _, selection := range set {
		if !left.take() {
			return errTooLarge
		}
		var err error
		var directives ast.DirectiveList
		switch s := selection.(type) {
		case *ast.Field:
			err = visit(s, depth)
		case *ast.InlineFragment:
			directives, err = s.Directives, eachField(doc, s.SelectionSet, depth, left, visit)
		case *ast.FragmentSpread:
			fragment := doc.Fragments.ForName(s.Name)
			if fragment == nil {
				return fmt.Errorf("the fragment %.80s is not defined", s.Name)
			}
			directives, err = s.Directives, eachField(doc, fragment.SelectionSet, depth, left, visit)
		}
		if err != nil {
			return err
		}
		if err := standard(directives); err != nil {
			return err
		}
	}
	return nil
}

// standard refuses a server's own directives, some of which change arguments or replies.
func standard(directives ast.DirectiveList) error {
	if len(directives) > 2 {
		return errors.New("it repeats a directive")
	}
	for _, d := range directives {
		if d.Name != "skip" && d.Name != "include" {
			return fmt.Errorf("the directive @%.80s cannot be checked", d.Name)
		}
	}
	return nil
}

func asObject(arguments ast.ArgumentList) *ast.Value {
	object := &ast.Value{Kind: ast.ObjectValue}
	for _, argument := range arguments {
		object.Children = append(object.Children, &ast.ChildValue{Name: argument.Name, Value: argument.Value})
	}
	return object
}
