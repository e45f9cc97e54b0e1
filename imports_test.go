package glassroom_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/glassroom-sandbox/glassroom"

// zones says what each folder of internal may import, besides itself and base. A name
// stands for a package with all below it. "api" is the root package.
var zones = map[string][]string{
	"front": {
		"api", "policy", "audit", "authoring", "gateway", "workspace", "record", "store", "image", "isolation", "helper", "wire",
		"guest/prober", "guest/interpreter/contexts", // for the steps of `verify`, and for MCP's run_code
	},
	"supervisor": {"policy", "audit", "gateway", "workspace", "record", "store", "image", "isolation", "helper", "wire"},
	"authoring":  {"policy", "audit", "workspace", "store", "wire"},
	"gateway":    {"policy", "audit", "record/event", "workspace/credential", "workspace/gitfile", "store", "helper", "wire"},
	"record":     {"policy", "audit", "workspace/hide", "store"},
	"workspace":  {"policy", "store", "wire"},
	"image":      {"workspace/hide", "store", "wire"},
	"store":      {"workspace/layer", "gateway/dns", "gateway/secrets", "wire"},
	"isolation":  {"policy", "workspace/hide", "workspace/overlay", "image/unpack", "gateway/upstream", "guest/child", "helper", "wire"},
	"helper":     {"jailed", "guest", "gateway/secrets/cloud", "wire"},
	// The file server hides and keeps a layer, so it has the workspace's formats and rules.
	"jailed": {"workspace/credential", "workspace/gitfile", "workspace/hide", "workspace/layer", "workspace/risk", "guest", "helper", "wire"},
	"guest":  {"wire"},
	"wire":   {"workspace/hide", "workspace/layer", "workspace/risk", "helper"},
	"base":   {},

	// A machine's process 1 does there what the supervisor does for a container on the host.
	"guest/machine": {"isolation/container", "isolation/jail", "jailed/container", "image/unpack", "guest", "wire"},
	"policy":        {"workspace/hide"},
	"audit":         {"record/chain"},
	"cmd":           {"front", "policy"},
	"examples":      {"api", "policy", "audit"},
}

// trusted packages have secrets, keys or the record, or decide what is allowed.
var trusted = []string{"api", "front", "supervisor", "gateway", "record", "store", "authoring", "policy", "audit", "image/source"}

func nameOf(pkg string) string {
	if pkg == module {
		return "api"
	}
	return strings.TrimPrefix(strings.TrimPrefix(pkg, module+"/"), "internal/")
}

func among(name string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return name == folder || strings.HasPrefix(name, folder+"/") })
}

// listImports maps packages to their Imports or their Deps.
func listImports(t *testing.T, field string, args ...string) map[string][]string {
	t.Helper()
	listed, err := exec.Command("go", append([]string{"list", "-e", "-f", "{{.ImportPath}} {{join ." + field + ` " "}}`}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	imports := map[string][]string{}
	for line := range strings.Lines(string(listed)) {
		fields := strings.Fields(line)
		imports[nameOf(fields[0])] = fields[1:]
	}
	if len(imports) == 0 {
		t.Fatalf("%q lists no package", args)
	}
	return imports
}

func TestEveryFolderIsAZone(t *testing.T) {
	folders, err := os.ReadDir("internal")
	if err != nil || len(folders) > 16 {
		t.Errorf("internal has %d folders (%v)", len(folders), err)
	}
	for _, folder := range folders {
		if _, known := zones[folder.Name()]; !known && folder.Name() != "testkit" {
			t.Errorf("internal/%s is no zone; put it in one", folder.Name())
		}
	}
}

func TestZonesImportOnlyWhatTheyMay(t *testing.T) {
	for name, imports := range listImports(t, "Imports", "./...") {
		zone := name
		if _, own := zones[zone]; !own {
			zone, _, _ = strings.Cut(name, "/")
		}
		allowed, ruled := zones[zone]
		for _, imported := range imports {
			if ruled && strings.HasPrefix(imported, module) && !among(nameOf(imported), append(allowed, zone, "base")...) {
				t.Errorf("%s imports %s, which %s may not", name, nameOf(imported), zone)
			}
		}
	}
}

func TestNothingTrustedRunsBehindTheWall(t *testing.T) {
	for name, deps := range listImports(t, "Deps", "./internal/jailed/...", "./internal/guest/...", "./internal/wire/...", "./internal/helper/cmd/...") {
		for _, dep := range deps {
			if strings.HasPrefix(dep, module) && among(nameOf(dep), trusted...) && name != "helper/cmd/glassroom-cloud" {
				t.Errorf("%s links %s", name, nameOf(dep))
			}
		}
	}
}

func TestProgramsLinkOnlyWhatTheyNeed(t *testing.T) {
	const kernel, kubernetes, aws = "gvisor.dev/gvisor/pkg/sentry/kernel", "k8s.io", "github.com/aws"
	for _, c := range []struct {
		program, tags string
		has, lacks    []string
	}{
		{"./cmd/glassroom", "embedded", []string{"gvisor.dev"}, []string{kernel, aws, kubernetes}},
		{"./cmd/glassroom", "", []string{kernel, aws}, []string{kubernetes}},
		{".", "", []string{kernel, aws}, []string{kubernetes}},
		// The whole clientset takes minutes to compile.
		{"./cmd/glassroom-kube", "", []string{kubernetes}, []string{"gvisor.dev", "k8s.io/client-go/kubernetes"}},
		{"./internal/helper/cmd/glassroom-guest", "", []string{"syscall"}, []string{"gvisor.dev", "net/http"}},
		{"./internal/helper/cmd/glassroom-daemon", "", []string{"net/http"}, []string{"github.com/evanw/esbuild"}},
		{"./internal/helper/cmd/glassroom-files", "", []string{"gvisor.dev"}, []string{kernel, "net/http"}},
	} {
		for _, deps := range listImports(t, "Deps", "-tags="+c.tags, c.program) {
			for _, pkg := range slices.Concat(c.has, c.lacks) {
				if linked := slices.ContainsFunc(deps, func(dep string) bool { return among(dep, pkg) }); linked != slices.Contains(c.has, pkg) {
					t.Errorf("%s, with the tags %q, links %s: %v", c.program, c.tags, pkg, linked)
				}
			}
		}
	}
}
