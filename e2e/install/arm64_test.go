//go:build integration

package install

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// TestArm64TypeChecks catches code that compiles only for amd64. It takes seconds, where a cross-compile takes minutes.
// `make slow` builds for arm64 and runs the result.
func TestArm64TypeChecks(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap,DepOnly", "../../...")
	list.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0")
	list.Stderr = t.Output()
	output, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	positions := token.NewFileSet()
	checked := map[string]*types.Package{"unsafe": types.Unsafe}
	// Each package is listed after those that it imports.
	for packages := json.NewDecoder(bytes.NewReader(output)); packages.More(); {
		var p struct {
			ImportPath, Dir string
			GoFiles         []string
			ImportMap       map[string]string
			DepOnly         bool
		}
		if err := packages.Decode(&p); err != nil {
			t.Fatal(err)
		}
		if checked[p.ImportPath] != nil {
			continue
		}
		var files []*ast.File
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		config := types.Config{
			Importer: importer{checked, p.ImportMap}, Sizes: types.SizesFor("gc", "arm64"), IgnoreFuncBodies: p.DepOnly,
			Error: func(err error) { t.Error(err) },
		}
		checked[p.ImportPath], _ = config.Check(p.ImportPath, positions, files, nil) // Error has been called
	}
	if checked["github.com/glassroom-sandbox/glassroom/cmd/glassroom"] == nil {
		t.Fatal("the command was not checked")
	}
}

type importer struct {
	checked  map[string]*types.Package
	vendored map[string]string
}

func (i importer) Import(path string) (*types.Package, error) {
	if vendored, ok := i.vendored[path]; ok {
		path = vendored
	}
	if i.checked[path] == nil {
		return nil, fmt.Errorf("%s was not listed before its importer", path)
	}
	return i.checked[path], nil
}
