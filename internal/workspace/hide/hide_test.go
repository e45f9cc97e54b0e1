package hide

import (
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }

func TestVisiblePathsHaveVisibleParents(t *testing.T) {
	joined := func(names ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(names), 1, 4), func(parts []string) string { return strings.Join(parts, "/") })
	}
	patterns := rapid.SliceOfN(joined("a", "b", "*", "**", "[ab]"), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		hide, show := patterns.Draw(t, "hide"), patterns.Draw(t, "show")
		name := joined("a", "b", "c").Draw(t, "path")
		hider, err := New(hide, show)
		if err != nil {
			t.Fatal(err)
		}
		if !hider.Hidden(name, rapid.Bool().Draw(t, "dir")) && hider.Hidden(path.Dir(name), true) {
			t.Fatal("a visible path lies in a hidden folder")
		}
	})
}
