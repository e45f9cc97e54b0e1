package graphql

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/vektah/gqlparser/v2/ast"

	"github.com/glassroom-sandbox/glassroom/internal/base/glob"
)

var null = &ast.Value{Kind: ast.NullValue}

// Known reports whether a value was learned under a name.
type Known func(name, value string) bool

// Checked is a request that stays within a rule.
type Checked struct {
	// Fields lists the top-level fields, as "mutation.createIssue".
	Fields []string
	// Learns says that the reply may contain something to learn.
	Learns bool

	// reply is shared by the requests of a batch, whose replies may come in any order.
	reply place
}

// Check fails unless every operation of every request stays within the rule.
// Only a SyntaxError can quote more of a request than names.
func (r Rule) Check(requests []Request, known Known) (*Checked, error) {
	c := &checker{known: known, steps: maxSteps}
	for _, request := range requests {
		if err := c.request(r, request); err != nil {
			return nil, err
		}
	}
	// What is kept while the reply is awaited must be small, and must not keep the documents.
	checked := c.Checked
	places := checked.reply.prune()
	checked.Learns = places > 0 && places <= maxPlaces
	return &checked, nil
}

type checker struct {
	Checked
	known Known
	steps steps
	doc   *ast.QueryDocument
	// variables are those of the operation being checked.
	variables map[string]*ast.Value
}

func (c *checker) request(rule Rule, request Request) (err error) {
	if request.Query == "" {
		return errKeys
	}
	if c.doc, err = parse(request.Query); err != nil {
		return err
	}
	sent, err := request.variables(&c.steps)
	if err != nil {
		return err
	}
	for _, op := range c.doc.Operations {
		if request.inURL && op.Operation != ast.Query {
			return fmt.Errorf("a %s must be sent with POST", op.Operation)
		}
		c.variables = map[string]*ast.Value{}
		for _, v := range op.VariableDefinitions {
			if c.variables[v.Variable] != nil || len(v.Directives) > 0 {
				return fmt.Errorf("the variable $%.80s is defined twice, or has a directive", v.Variable)
			}
			c.variables[v.Variable] = cmp.Or(sent[v.Variable], v.DefaultValue, null)
		}
		if err := standard(op.Directives); err != nil {
			return err
		}
		var allowed []*field
		for _, root := range rule {
			if root.name == string(op.Operation) {
				allowed = append(allowed, root.children...)
			}
		}
		if err := c.fields(op.SelectionSet, allowed, string(op.Operation), c.reply.below("data"), 0); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) fields(set ast.SelectionSet, allowed []*field, parent string, reply *place, depth int) error {
	top := depth == 0
	return eachField(c.doc, set, depth, &c.steps, func(f *ast.Field, depth int) error {
		path := fmt.Sprintf("%.200s.%.80s", parent, f.Name)
		if err := standard(f.Directives); err != nil {
			return err
		}
		children, learn, err := c.match(f, allowed, path)
		if err != nil {
			return err
		}
		if top && len(c.Fields) < maxBatch && !slices.Contains(c.Fields, path) {
			c.Fields = append(c.Fields, path)
		}
		at := reply.below(f.Alias)
		if len(f.SelectionSet) == 0 {
			at.fill(learn)
			return nil
		}
		at.inner = true
		return c.fields(f.SelectionSet, children, path, at, depth)
	})
}

// match gathers what the rule's entries for a field allow below it, and learn from it.
func (c *checker) match(f *ast.Field, allowed []*field, path string) (children []*field, learn []string, err error) {
	leaf := len(f.SelectionSet) == 0
	found := f.Name == "__typename"
	refusal := "is not allowed"
	for _, entry := range allowed {
		if entry.name != f.Name && entry.name != anything && (entry.name != anyLeaf || !leaf) {
			continue
		}
		if entry.arguments != nil && !c.fits(entry.arguments, asObject(f.Arguments)) {
			refusal = "is not allowed with these arguments"
			continue
		}
		found, children = true, append(children, entry.children...)
		if entry.name == anything {
			children = append(children, &field{name: anything})
		}
		if entry.learn != "" {
			learn = append(learn, entry.learn)
		}
	}
	switch {
	case c.steps < 0:
		return nil, nil, errTooLarge
	case !found:
		return nil, nil, errors.New("the field " + path + " " + refusal)
	}
	return children, learn, nil
}

// fits reports whether a value matches a pattern. What is absent counts as null.
func (c *checker) fits(pattern, v *ast.Value) bool {
	if v.Kind == ast.Variable {
		if v = c.variables[v.Raw]; v == nil {
			return false
		}
	}
	switch {
	case !c.steps.take():
		return false
	case pattern.Kind == ast.StringValue && pattern.Raw == "*":
		return true
	case v.Kind == ast.ListValue:
		// Servers tend to read an empty list as no filter.
		return (len(v.Children) > 0 || c.fits(pattern, null)) &&
			!slices.ContainsFunc(v.Children, func(item *ast.ChildValue) bool { return !c.fits(pattern, item.Value) })
	case pattern.Kind == ast.ListValue:
		return slices.ContainsFunc(pattern.Children, func(choice *ast.ChildValue) bool { return c.fits(choice.Value, v) })
	case pattern.Kind == ast.ObjectValue:
		return (v.Kind == ast.ObjectValue || v.Kind == ast.NullValue) && c.objectFits(pattern.Children, v.Children)
	case pattern.Kind == ast.NullValue || v.Kind == ast.NullValue || v.Kind == ast.ObjectValue:
		return pattern.Kind == v.Kind
	case pattern.Kind == ast.Variable:
		return c.known(pattern.Raw, v.Raw)
	}
	c.steps -= steps(len(v.Raw) >> 8)
	return glob.Text(pattern.Raw, v.Raw)
}

func (c *checker) objectFits(patterns, members ast.ChildValueList) bool {
	c.steps -= steps(len(members))
	if repeats(members, func(member *ast.ChildValue) string { return member.Name }) {
		return false
	}
	for _, member := range members {
		if named := member.Name != anyLeaf && patterns.ForName(member.Name) != nil; named {
			continue
		}
		// An explicit null can clear a setting, so it is no exception.
		if others := patterns.ForName(anyLeaf); others == nil || !c.fits(others, member.Value) {
			return false
		}
	}
	return !slices.ContainsFunc(patterns, func(pattern *ast.ChildValue) bool {
		return pattern.Name != anyLeaf && !c.fits(pattern.Value, cmp.Or(members.ForName(pattern.Name), null))
	})
}
