package wasm

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// In random trees of links, resolve agrees with the kernel where nothing is
// shared, and never leaves a folder that is.
func TestResolve(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	steps := func(from ...string) string {
		picked := make([]string, 1+random.IntN(3))
		for i := range picked {
			picked[i] = from[random.IntN(len(from))]
		}
		return strings.Join(picked, "/")
	}
	var followed, stopped int
	for range 100 {
		top, err := filepath.EvalSymlinks(t.TempDir())
		shared := top + "/d/d"
		if err != nil || os.MkdirAll(shared+"/d", 0o755) != nil || os.WriteFile(shared+"/f", nil, 0o644) != nil {
			t.Fatal("could not make the tree", err)
		}
		for _, link := range []string{"a", "b", "d/a", "d/b"} {
			if err := os.Symlink([]string{"", "", top + "/"}[random.IntN(3)]+steps("a", "b", "d", "f", "..", "."), shared+"/"+link); err != nil {
				t.Fatal(err)
			}
		}
		free := newView(&setup.Wasm{}, nil)
		held := newView(&setup.Wasm{Shares: []setup.Share{{Share: wall.Share{Target: shared}}}}, nil)
		for range 20 {
			name := shared + "/" + steps("a", "b", "d", "f")
			want, err := filepath.EvalSymlinks(name)
			got, errno := free.resolve(name, true)
			if _, absent := os.Lstat(got); (err == nil) != (errno == 0 && absent == nil) || err == nil && got != want {
				t.Fatalf("%s: got %s (%v), want %s (%v)", name, got, errno, want, err)
			}
			switch got, errno = held.resolve(name, true); {
			case errno == 0 && !subpath.Within(got, shared):
				t.Fatalf("%s leads out, to %s", name, got)
			case err == nil && errno != 0:
				stopped++
			case err == nil && got != name:
				followed++
			}
		}
	}
	if followed == 0 || stopped == 0 {
		t.Fatalf("%d links were followed and %d stopped", followed, stopped)
	}
}
