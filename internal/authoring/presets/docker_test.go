package presets_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/export"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/policydiff"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/presets"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func withDocker(t *testing.T, level policy.Level, use string) *policy.Policy {
	p := policy.Default(level)
	p.Use = strings.Fields(use)
	if err := presets.Apply(t.Context(), p, presets.Caller{}); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestDockerNamesItsRegistries(t *testing.T) {
	for use, want := range map[string]string{
		"docker": "docker.io", "docker:ghcr.io/acme": "ghcr.io/acme",
		"docker:localhost:5000 docker docker:index.docker.io": "localhost:5000 docker.io",
	} {
		p := withDocker(t, policy.Standard, use)
		if !p.Docker.Engine || strings.Join(p.Docker.Registries, " ") != want || p.Env["TESTCONTAINERS_RYUK_DISABLED"] != "true" {
			t.Errorf("%s gave %+v and %v", use, p.Docker, p.Env)
		}
	}
	if p := withDocker(t, policy.Strict, "docker"); !p.Docker.Engine || p.Docker.Registries != nil {
		t.Errorf("strict has %+v", p.Docker)
	}
}

func TestDockerWidensAPolicyAndIsNotDroppedInSilence(t *testing.T) {
	for _, c := range []struct{ before, after, widens string }{
		{"", "docker", "docker.engine docker.registries"},
		{"docker:ghcr.io/acme", "docker:ghcr.io", "docker.registries"},
		{"docker:docker.io/redis", "docker:docker.io/library/redis", "docker.registries"},
		{"docker:ghcr.io", "docker:ghcr.io/acme", ""},
		{"docker", "", ""},
	} {
		changes, err := policydiff.Compare(withDocker(t, policy.Standard, c.before), withDocker(t, policy.Standard, c.after))
		var keys []string
		for _, change := range changes {
			if change.Effect == policydiff.Widens {
				keys = append(keys, change.Key)
			}
		}
		if err != nil || strings.Join(keys, " ") != c.widens {
			t.Errorf("%+v: got %v, %v", c, changes, err)
		}
	}
	for _, format := range export.Formats() {
		p := withDocker(t, policy.Standard, "docker")
		p.Image = "debian"
		result, err := export.Export(format, p, export.Options{Name: "test"})
		if err != nil || !slices.ContainsFunc(result.Gaps, func(gap export.Gap) bool { return gap.Key == "docker" }) {
			t.Errorf("%s has the gaps %v, %v", format, result.Gaps, err)
		}
	}
}
