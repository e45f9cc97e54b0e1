package glassroom_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/glassroom-sandbox/glassroom"

// layers lists the packages, with all below each, from the top down. Any other
// is a mechanism. A package may import from its own layer and those under it.
var layers = [][]string{
	{"cmd", "bench", "packaging", "deploy", "examples", "internal/front", "internal/testkit/kubetest", "internal/testkit/sandboxtest"},
	{""},
	{"internal/supervisor"},
	nil, // mechanisms
	{"policy", "audit"},
	{"internal/record/chain", "internal/base/glob", "internal/workspace/hide", "internal/base/hostname", "internal/base/plain", "internal/base/spelling", "internal/base/subpath", "internal/base/userpath"},
}

func layerOf(pkg string) int {
	name := strings.TrimPrefix(strings.TrimPrefix(pkg, module), "/")
	for i, members := range layers {
		if slices.ContainsFunc(members, func(member string) bool { return name == member || strings.HasPrefix(name, member+"/") }) {
			return i
		}
	}
	return slices.IndexFunc(layers, func(members []string) bool { return members == nil })
}

func TestImportsPointDown(t *testing.T) {
	listed, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for line := range strings.Lines(string(listed)) {
		fields := strings.Fields(line)
		for _, imported := range fields[1:] {
			if !strings.HasPrefix(imported, module) {
				continue
			}
			if checked++; layerOf(imported) < layerOf(fields[0]) {
				t.Errorf("%s imports %s, which is above it", fields[0], imported)
			}
		}
	}
	if checked == 0 {
		t.Fatal("found no imports")
	}
}

func TestOnlyTheKubernetesFrontLinksItsClient(t *testing.T) {
	for program, wanted := range map[string]bool{"./cmd/glassroom": false, ".": false, "./cmd/glassroom-kube": true} {
		listed, err := exec.Command("go", "list", "-deps", program).Output()
		if err != nil {
			t.Fatal(err)
		}
		if linked := strings.Contains(string(listed), "k8s.io/"); linked != wanted {
			t.Errorf("%s links packages of k8s.io: %v, want %v", program, linked, wanted)
		}
		// These take minutes to compile.
		if strings.Contains(string(listed), "k8s.io/client-go/kubernetes") {
			t.Errorf("%s links the whole clientset; use client-go/rest", program)
		}
	}
}
