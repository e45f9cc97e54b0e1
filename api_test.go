package glassroom_test

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const apiFile = "testdata/api.txt"

var extendAPI = flag.Bool("extend-api", false, "add the new exported names to "+apiFile)

// TestAPIIsKept checks the public packages against their listing. The flag only adds
// lines, so that nothing is withdrawn by accident.
func TestAPIIsKept(t *testing.T) {
	data, err := os.ReadFile(apiFile)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
	present := slices.Concat(exportsOf(t, "."), exportsOf(t, "audit"), exportsOf(t, "policy"))
	for _, line := range promised {
		if !slices.Contains(present, line) {
			t.Errorf("changed or gone, though programs rely on it: %s", line)
		}
	}
	added := slices.DeleteFunc(present, func(line string) bool { return slices.Contains(promised, line) })
	if *extendAPI {
		all := slices.Sorted(slices.Values(slices.Concat(promised, added)))
		if err := os.WriteFile(apiFile, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if len(added) > 0 {
		t.Errorf("newly exported; to promise these for good, run `go test -run APIIsKept . -extend-api`:\n%s", strings.Join(added, "\n"))
	}
}

// exportsOf describes each exported name of a package on a line.
func exportsOf(t *testing.T, dir string) (lines []string) {
	names, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			for _, line := range describe(decl) {
				lines = append(lines, file.Name.Name+"."+line)
			}
		}
	}
	return lines
}

func describe(decl ast.Decl) (lines []string) {
	switch decl := decl.(type) {
	case *ast.FuncDecl:
		name, pointer := decl.Name.Name, false
		if decl.Recv != nil {
			var receiver string
			receiver, pointer = strings.CutPrefix(types.ExprString(decl.Recv.List[0].Type), "*")
			name = receiver + "." + name
		}
		if line := name + " " + types.ExprString(decl.Type); decl.Name.IsExported() && ast.IsExported(name) {
			if pointer {
				line += ", on a pointer"
			}
			lines = append(lines, line)
		}
	case *ast.GenDecl:
		var valued *ast.ValueSpec // a constant without a value repeats the last that had one
		for i, spec := range decl.Specs {
			switch spec := spec.(type) {
			case *ast.TypeSpec:
				lines = append(lines, describeType(spec)...)
			case *ast.ValueSpec:
				if spec.Values != nil || decl.Tok == token.VAR {
					valued = spec
				}
				for j, name := range spec.Names {
					if !name.IsExported() {
						continue
					}
					line := name.Name + " " + decl.Tok.String()
					if valued.Type != nil {
						line += " " + types.ExprString(valued.Type)
					}
					if decl.Tok == token.CONST {
						line += " = " + strings.ReplaceAll(types.ExprString(valued.Values[j]), "iota", fmt.Sprint(i))
					}
					lines = append(lines, line)
				}
			}
		}
	}
	return lines
}

func describeType(spec *ast.TypeSpec) []string {
	if !spec.Name.IsExported() {
		return nil
	}
	fields, isStruct := spec.Type.(*ast.StructType)
	if !isStruct {
		return []string{spec.Name.Name + " type " + types.ExprString(spec.Type)}
	}
	lines := []string{spec.Name.Name + " type struct"}
	for _, field := range fields.Fields.List {
		rest := types.ExprString(field.Type)
		if field.Tag != nil {
			rest += " " + field.Tag.Value
		}
		if field.Names == nil {
			lines = append(lines, spec.Name.Name+" embeds "+rest)
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, spec.Name.Name+"."+name.Name+" "+rest)
			}
		}
	}
	return lines
}

// TestAPINamesNoInternalType looks at the package of each type that an exported name mentions.
func TestAPINamesNoInternalType(t *testing.T) {
	public := []string{"audit", "policy", "context", "http", "io", "iter", "net", "netip", "syscall", "time"}
	qualified := regexp.MustCompile(`\b([a-z]\w*)\.[A-Z]`)
	for _, line := range exportsOf(t, ".") {
		for _, match := range qualified.FindAllStringSubmatch(strings.TrimPrefix(line, "glassroom."), -1) {
			if !slices.Contains(public, match[1]) {
				t.Errorf("%s mentions the package %s", line, match[1])
			}
		}
	}
}
