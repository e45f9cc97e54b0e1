package web

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

type operation struct {
	Parameters []struct {
		Name string
		Ref  string `json:"$ref"`
	}
	Responses map[string]struct{ Content map[string]json.RawMessage }
}

type apiSpec struct {
	Paths   map[string]map[string]operation
	schemas *jsonschema.Compiler
}

var loadSpec = sync.OnceValues(func() (spec apiSpec, err error) {
	text, err := files.ReadFile("openapi.yaml")
	var tree map[string]any
	if err == nil {
		err = yaml.Unmarshal(text, &tree)
	}
	if err == nil {
		text, err = json.MarshalIndent(tree, "", "")
	}
	if err == nil {
		err = json.Unmarshal(text, &spec)
	}
	if err != nil {
		return spec, err
	}
	// A client must allow for new fields, but here one that the file lacks is a fault.
	text = bytes.ReplaceAll(text, []byte(`"type": "object"`), []byte(`"type": "object", "unevaluatedProperties": false`))
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return spec, err
	}
	spec.schemas = jsonschema.NewCompiler()
	return spec, spec.schemas.AddResource("mem:///api", document)
})

// checkAgainstSpec holds every exchange of every test to openapi.yaml.
func checkAgainstSpec(t *testing.T, r *http.Request, reply *httptest.ResponseRecorder) {
	t.Helper()
	spec, err := loadSpec()
	if err != nil {
		t.Fatal(err)
	}
	pointer := "/components/schemas/Error"
	method, path, _ := strings.Cut(strings.Replace(r.Pattern, apiPrefix, "", 1), " ")
	op, known := spec.Paths[path][strings.ToLower(method)]
	if reply.Code < 400 {
		if !known {
			return // one of the dashboard's files
		}
		response, listed := op.Responses[fmt.Sprint(reply.Code)]
		kind := reply.Header().Get("Content-Type")
		if !listed || kind != "" && response.Content[kind] == nil {
			t.Fatalf("%s: openapi.yaml lacks the answer %d %s", r.Pattern, reply.Code, kind)
		}
		for name := range r.URL.Query() {
			if !strings.Contains(strings.ToLower(fmt.Sprint(op.Parameters)), name) {
				t.Errorf("%s: openapi.yaml lacks the parameter %s", r.Pattern, name)
			}
		}
		if kind != "application/json" {
			return
		}
		pointer = fmt.Sprintf("/paths/%s/%s/responses/%d/content/application~1json/schema", strings.ReplaceAll(path, "/", "~1"), strings.ToLower(method), reply.Code)
	}
	if err := spec.validate(pointer, reply.Body.String()); err != nil {
		t.Errorf("%s %s: %v", r.Method, r.URL, err)
	}
}

func (s apiSpec) validate(pointer, body string) error {
	schema, err := s.schemas.Compile("mem:///api#" + pointer)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(body))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

func TestOpenAPIListsTheRoutes(t *testing.T) {
	spec, err := loadSpec()
	if err != nil {
		t.Fatal(err)
	}
	var served, listed []string
	for _, route := range routes() {
		served = append(served, route.method+" "+route.path)
	}
	for path, operations := range spec.Paths {
		for method := range maps.Keys(operations) {
			listed = append(listed, strings.ToUpper(method)+" "+path)
		}
	}
	slices.Sort(served)
	if slices.Sort(listed); !slices.Equal(served, listed) {
		t.Errorf("served %q\nlisted %q", served, listed)
	}
	if spec.validate("/components/schemas/Access", `{"decides": true, "more": 1}`) == nil {
		t.Error("a field that the file lacks passes")
	}
	f := newFixture(t)
	f.send("", "GET /openapi.yaml", "").is(200, "openapi: 3.1.0")
	f.send(person, "DELETE /runs", "").is(404, "openapi.yaml")
}
