package graphql

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/url"

	"github.com/vektah/gqlparser/v2/ast"
)

const (
	// MaxBody is the largest request that can be checked.
	MaxBody  = 1 << 20
	maxBatch = 32
)

// Request is one document with its variables.
type Request struct {
	Query string `json:"query"`
	// OperationName decides nothing, since every operation is checked.
	OperationName string         `json:"operationName"`
	Variables     jsontext.Value `json:"variables"`

	inURL bool
}

var errKeys = errors.New("it must have a query, and besides that only variables and operationName; a persisted query cannot be checked")

// FromBody reads the JSON of a POST: one request, or a batch.
func FromBody(body []byte) ([]Request, error) {
	if len(body) > MaxBody {
		return nil, fmt.Errorf("it is over %d MiB", MaxBody>>20)
	}
	items := []jsontext.Value{body}
	if jsontext.Value(body).Kind() == '[' {
		if err := json.Unmarshal(body, &items); err != nil {
			return nil, &SyntaxError{err}
		}
	}
	if len(items) == 0 || len(items) > maxBatch {
		return nil, fmt.Errorf("a batch must have 1 to %d requests", maxBatch)
	}
	requests := make([]Request, len(items))
	for i, item := range items {
		// This refuses repeated keys and broken Unicode, and minds the case of keys.
		err := json.Unmarshal(item, &requests[i], json.RejectUnknownMembers(true))
		if errors.Is(err, json.ErrUnknownName) {
			return nil, errKeys
		} else if err != nil {
			return nil, &SyntaxError{err}
		}
	}
	return requests, nil
}

// FromURL reads the query string of a GET.
func FromURL(rawQuery string) ([]Request, error) {
	values, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, &SyntaxError{err}
	}
	for name, list := range values {
		if len(list) > 1 || name != "query" && name != "variables" && name != "operationName" {
			return nil, errKeys
		}
	}
	return []Request{{Query: values.Get("query"), Variables: jsontext.Value(values.Get("variables")), inURL: true}}, nil
}

// variables returns the values that were sent, in the form of literals.
func (r Request) variables(left *steps) (map[string]*ast.Value, error) {
	values := map[string]*ast.Value{}
	if len(r.Variables) == 0 || r.Variables.Kind() == 'n' {
		return values, nil
	}
	if r.Variables.Kind() != '{' || !r.Variables.IsValid() {
		return nil, errors.New("its variables are not a JSON object, or repeat a key")
	}
	object, err := readValue(jsontext.NewDecoder(bytes.NewReader(r.Variables)), left)
	if err != nil {
		return nil, err
	}
	for _, child := range object.Children {
		values[child.Name] = child.Value
	}
	return values, nil
}

func readValue(d *jsontext.Decoder, left *steps) (*ast.Value, error) {
	token, err := d.ReadToken()
	switch {
	case err != nil:
		return nil, &SyntaxError{err}
	case d.StackDepth() > maxDepth:
		return nil, errTooDeep
	case !left.take():
		return nil, errTooLarge
	}
	v := &ast.Value{Kind: ast.ListValue}
	switch token.Kind() {
	case 'n':
		return null, nil
	case '{':
		v.Kind = ast.ObjectValue
	case '[':
	default:
		return &ast.Value{Kind: ast.StringValue, Raw: token.String()}, nil
	}
	for d.PeekKind() != '}' && d.PeekKind() != ']' {
		child := &ast.ChildValue{}
		if v.Kind == ast.ObjectValue {
			name, err := d.ReadToken()
			if err != nil {
				return nil, &SyntaxError{err}
			}
			child.Name = name.String()
		}
		if child.Value, err = readValue(d, left); err != nil {
			return nil, err
		}
		v.Children = append(v.Children, child)
	}
	_, err = d.ReadToken()
	return v, err
}
