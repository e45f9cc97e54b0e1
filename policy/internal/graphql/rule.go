// Package graphql decides whether a GraphQL request stays within a rule, which
// is itself a GraphQL document. It needs no schema. It runs on the host; rules
// are trusted, and requests and replies are hostile.
package graphql

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vektah/gqlparser/v2/ast"
)

// The names that a rule writes in place of a field's.
const (
	anyLeaf  = "_"
	anything = "__"
)

// Rule is the fields that may be asked for, below "query", "mutation" and
// "subscription". Rules add up by concatenation.
type Rule []*field

type field struct {
	name string
	// arguments is nil when any will do.
	arguments *ast.Value
	// learn is the name under which this field's values in replies are kept.
	learn    string
	children []*field
}

// Compile reads a rule.
func Compile(text string) (Rule, error) {
	doc, err := parse(text)
	if err != nil {
		return nil, err
	}
	c := compiler{doc: doc, steps: maxSteps}
	var rule Rule
	for _, op := range doc.Operations {
		if len(op.Directives)+len(op.VariableDefinitions) > 0 {
			return nil, errors.New("an operation in a rule takes no variables or directives")
		}
		children, err := c.fields(op.SelectionSet, 0)
		if err != nil {
			return nil, err
		}
		rule = append(rule, &field{name: string(op.Operation), children: children})
	}
	for _, name := range c.used {
		if !slices.Contains(c.learned, name) {
			return nil, fmt.Errorf(`no field has @learn(as: %q), so $%s could never match`, name, name)
		}
	}
	return rule, nil
}

type compiler struct {
	doc           *ast.QueryDocument
	steps         steps
	used, learned []string
}

func (c *compiler) fields(set ast.SelectionSet, depth int) (fields []*field, err error) {
	err = eachField(c.doc, set, depth, &c.steps, func(f *ast.Field, depth int) error {
		compiled := &field{name: f.Name}
		if f.Alias != f.Name {
			return fmt.Errorf("%s has an alias; a rule names fields, and applies under any alias", f.Name)
		}
		if (f.Name == anyLeaf || f.Name == anything) && len(f.Directives)+len(f.SelectionSet) > 0 {
			return fmt.Errorf("%s takes no fields or directives", f.Name)
		}
		if len(f.Arguments) > 0 {
			compiled.arguments = asObject(f.Arguments)
			c.noteVariables(compiled.arguments)
		}
		for _, d := range f.Directives {
			as := d.Arguments.ForName("as")
			if d.Name != "learn" || as == nil || as.Value.Kind != ast.StringValue || len(f.Directives) > 1 || len(f.SelectionSet) > 0 {
				return fmt.Errorf(`%s: the one directive is @learn(as: "NAME"), on a field that has no fields`, f.Name)
			}
			compiled.learn = as.Value.Raw
			c.learned = append(c.learned, compiled.learn)
		}
		fields = append(fields, compiled)
		var err error
		compiled.children, err = c.fields(f.SelectionSet, depth)
		return err
	})
	return fields, err
}

func (c *compiler) noteVariables(v *ast.Value) {
	if v.Kind == ast.Variable {
		c.used = append(c.used, v.Raw)
	}
	for _, child := range v.Children {
		c.noteVariables(child.Value)
	}
}

// Beyond returns the path of a field that r may allow or learn from and other
// does not, or "" if there is none.
func (r Rule) Beyond(other Rule) string {
	for _, f := range r {
		var children Rule
		found, learned := false, f.learn == ""
		for _, wide := range other {
			if wide.arguments != nil && (f.arguments == nil || wide.arguments.String() != f.arguments.String()) {
				continue
			}
			switch {
			case wide.name == anything:
				found, children = true, append(children, &field{name: anything})
			case wide.name == f.name, wide.name == anyLeaf && f.name != anything && len(f.children) == 0:
				found, children = true, append(children, wide.children...)
				learned = learned || wide.learn == f.learn
			}
		}
		if !learned || !found && len(f.children) == 0 {
			return f.name
		}
		if below := Rule(f.children).Beyond(children); below != "" {
			return f.name + "." + below
		}
	}
	return ""
}
