//go:build integration

package gvisor

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation"
)

func TestTheKernelsRootHoldsOnlyAnEmptyMapsFile(t *testing.T) {
	started, err := Launch(isolation.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer started.Destroy(t.Context())
	root := "/proc/" + strconv.Itoa(started.PIDs()[0]) + "/root"
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if top, _ := os.ReadDir(root); len(top) == 1 {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the kernel's root has %v", top)
		}
	}
	var names []string
	err = fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	})
	maps, readErr := os.ReadFile(root + "/proc/self/maps")
	if !slices.Equal(names, []string{".", "proc", "proc/self", "proc/self/maps"}) || len(maps) > 0 || err != nil || readErr != nil {
		t.Errorf("it has %q (%v), and maps holds %q (%v)", names, err, maps, readErr)
	}
	if err := os.Mkdir(root+"/new", 0o755); !errors.Is(err, unix.EROFS) {
		t.Errorf("making a folder in it got %v, want EROFS", err)
	}
}
