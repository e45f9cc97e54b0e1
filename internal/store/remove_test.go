package store

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// obeyModes makes permissions bind the rest of the test, even as root. The
// thread stays locked, so it ends with the test.
func obeyModes(t *testing.T) {
	runtime.LockOSThread()
	check(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
}

func TestRemoveHostileTree(t *testing.T) {
	obeyModes(t)
	outside, tree := t.TempDir(), filepath.Join(t.TempDir(), "tree")
	check(t, WriteFile(filepath.Join(outside, "precious"), nil))
	check(t, os.Chmod(outside, 0o500))
	defer func() { check(t, os.Chmod(outside, 0o700)) }()
	check(t, os.Mkdir(tree, 0o700))
	dir, err := unix.Open(tree, unix.O_DIRECTORY, 0)
	check(t, err)
	for depth := range 3000 { // far past PATH_MAX
		check(t, unix.Mkdirat(dir, "down", 0o700))
		if depth%100 == 0 {
			check(t, unix.Symlinkat(outside, dir, "link"))
			check(t, unix.Mkdirat(dir, "side", 0o700))
			check(t, unix.Mknodat(dir, "side/fifo", unix.S_IFIFO, 0))
		}
		next, err := unix.Openat(dir, "down", unix.O_DIRECTORY, 0)
		check(t, err)
		check(t, unix.Fchmod(dir, []uint32{0, 0o100, 0o400, 0o500}[depth%4]))
		unix.Close(dir)
		dir = next
	}
	unix.Close(dir)
	if _, err := os.ReadDir(tree); err == nil {
		t.Fatal("permissions do not bind this test")
	}
	check(t, RemoveTree(tree))
	info, err := os.Stat(outside)
	if exists(tree) || !exists(filepath.Join(outside, "precious")) || err != nil || info.Mode().Perm() != 0o500 {
		t.Errorf("the tree stayed, or a link was followed: %v", err)
	}
	check(t, RemoveTree(tree))
}
