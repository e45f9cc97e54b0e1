package verify

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func testSources(t *testing.T) string {
	const top = "../../.."
	var all strings.Builder
	err := filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != top && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := os.ReadFile(name)
		all.Write(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all.String()
}

func TestPromisesNameWhatExists(t *testing.T) {
	page, err := os.ReadFile("../../../docs/threat-model.md")
	if err != nil {
		t.Fatal(err)
	}
	p := policy.Default(policy.Standard)
	p.Workspace.Path = t.TempDir()
	d, err := newDeriver(&Config{Policy: p})
	if err != nil {
		t.Fatal(err)
	}
	probes, sources, quoted := d.all(), testSources(t), regexp.MustCompile("`([^`]+)`")
	unnamed := slices.Clone(probes)
	for _, row := range regexp.MustCompile(`(?m)^\| (\d+) \|[^|]+\|([^|]*)\|([^|]*)\|$`).FindAllStringSubmatch(string(page), -1) {
		if !quoted.MatchString(row[2] + row[3]) {
			t.Errorf("nothing holds promise %s", row[1])
		}
		for _, name := range quoted.FindAllStringSubmatch(row[2], -1) {
			matches := func(p probe) bool { ok, _ := path.Match(name[1], p.name); return ok }
			if unnamed = slices.DeleteFunc(unnamed, matches); !slices.ContainsFunc(probes, matches) {
				t.Errorf("promise %s: there is no probe %s", row[1], name[1])
			}
		}
		for _, name := range quoted.FindAllStringSubmatch(row[3], -1) {
			if !strings.Contains(sources, "\nfunc "+name[1]+"(t *testing.T)") {
				t.Errorf("promise %s: there is no test %s", row[1], name[1])
			}
		}
	}
	for _, p := range unnamed {
		t.Errorf("no promise names the probe %s", p.name)
	}
}
