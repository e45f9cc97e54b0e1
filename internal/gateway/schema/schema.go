// Package schema checks bodies against the JSON Schema files that a policy
// names. It runs on the host. The schemas are trusted and the bodies hostile.
package schema

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// MaxBody is the largest body that can be checked.
const MaxBody = 4 << 20

const (
	maxFile  = 4 << 20
	maxDepth = 64
	// maxValues bounds the memory and time that a parsed body takes.
	maxValues = 200_000
	maxChecks = 2
)

// Schema is a compiled schema. Each sandbox loads its own, so none waits for another's checks.
type Schema struct {
	resolved *jsonschema.Resolved
	// checking lets few bodies be parsed at once, since each swells as it is.
	checking chan struct{}
}

// Load reads a schema of draft 2020-12 or 7. It may refer to nothing outside
// its file.
func Load(path string) (*Schema, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is over %d MiB", path, maxFile>>20)
	}
	var parsed jsonschema.Schema
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &parsed); err != nil {
		return nil, fmt.Errorf("%s is not a JSON Schema: %w", path, err)
	}
	switch _, draft, _ := strings.Cut(strings.TrimSuffix(parsed.Schema, "#"), "://json-schema.org/"); {
	case parsed.Schema == "", draft == "draft/2020-12/schema":
		parsed.Schema = ""
	case draft == "draft-07/schema":
		parsed.Schema = "http://json-schema.org/draft-07/schema#"
	default:
		return nil, fmt.Errorf("%s has $schema %q; only drafts 2020-12 and 07 are supported", path, parsed.Schema)
	}
	resolved, err := parsed.Resolve(nil)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid schema that stands alone: %w", path, err)
	}
	return &Schema{resolved, make(chan struct{}, maxChecks)}, nil
}

// Check returns how body departs from the schema. The error may quote body.
func (s *Schema) Check(body []byte) error {
	s.checking <- struct{}{}
	defer func() { <-s.checking }()
	if err := wellFormed(body); err != nil {
		return err
	}
	var value any // a JSON value, as the validator takes it
	if err := json.Unmarshal(body, &value); err != nil {
		return fmt.Errorf("it is not JSON: %w", err)
	}
	return s.resolved.Validate(value)
}

// wellFormed refuses repeated names and broken Unicode, which an origin's
// parser may read differently from ours.
func wellFormed(body []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	for range maxValues {
		switch _, err := decoder.ReadToken(); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("it is not JSON: %w", err)
		case decoder.StackDepth() > maxDepth:
			return fmt.Errorf("it is nested more than %d deep", maxDepth)
		}
	}
	return fmt.Errorf("it has more than %d parts", maxValues)
}
