package treetar

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// copyWith returns a copy of dir made through an archive, and that archive's size.
func copyWith(t *testing.T, pack, unpack Options, dir string) (string, int) {
	var archive bytes.Buffer
	out, to := tar.NewWriter(&archive), t.TempDir()
	check(t, pack.Pack(out, dir), out.Close())
	size := archive.Len()
	check(t, unpack.Unpack(tar.NewReader(&archive), to))
	return to, size
}

func TestLinksAreKeptAndNotFollowed(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	check(t, os.WriteFile(dir+"/a", []byte("text"), 0o400), os.Link(dir+"/a", dir+"/b"), os.Symlink(outside, dir+"/link"))
	to, _ := copyWith(t, Options{}, Options{}, dir)
	a, errA := os.Stat(to + "/a")
	b, errB := os.Stat(to + "/b")
	target, errLink := os.Readlink(to + "/link")
	check(t, errA, errB, errLink)
	if !os.SameFile(a, b) || a.Mode() != 0o400 || a.Size() != 4 || target != outside {
		t.Errorf("got %v, %v and a link to %s", a, b, target)
	}
}

func TestPiecesNeedBothSidesToAskForThem(t *testing.T) {
	const size = 8 << 20
	dir, pieces := t.TempDir(), Options{Pieces: true}
	check(t, os.WriteFile(dir+"/sparse", []byte("start"), 0o600), os.Truncate(dir+"/sparse", size))
	to, packed := copyWith(t, pieces, pieces, dir)
	if data, _ := os.ReadFile(to + "/sparse"); len(data) != size || !bytes.HasPrefix(data, []byte("start")) || packed > size/4 {
		t.Errorf("got %d bytes from an archive of %d", len(data), packed)
	}
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	check(t, pieces.Pack(out, dir), out.Close())
	if err := (Options{}).Unpack(tar.NewReader(&archive), t.TempDir()); !errors.Is(err, os.ErrExist) {
		t.Errorf("a second entry of one name gave %v", err)
	}
}

func TestOnlyChosenAttributesAreUnpacked(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(dir+"/d", 0o755))
	if err := errors.Join(unix.Setxattr(dir+"/d", "user.a", []byte("1"), 0), unix.Setxattr(dir+"/d", "user.b", []byte("2"), 0)); err != nil {
		t.Skip(err)
	}
	to, _ := copyWith(t, Options{Xattr: func(string) bool { return true }}, Options{Xattr: func(name string) bool { return name == "user.a" }}, dir)
	_, errA := unix.Getxattr(to+"/d", "user.a", nil)
	_, errB := unix.Getxattr(to+"/d", "user.b", nil)
	if errA != nil || !errors.Is(errB, unix.ENODATA) {
		t.Errorf("got %v and %v", errA, errB)
	}
}

func TestEditAndMaxDepth(t *testing.T) {
	dir := t.TempDir()
	check(t, os.MkdirAll(dir+"/a/b/c", 0o755), os.WriteFile(dir+"/skipped", nil, 0o600))
	var names []string
	to, _ := copyWith(t, Options{MaxDepth: 2, Edit: func(h *tar.Header) bool {
		names = append(names, h.Name)
		return h.Name != "." && h.Name != "skipped"
	}}, Options{}, dir)
	if entries, _ := os.ReadDir(to); len(entries) != 1 || !slices.Equal(names, []string{".", "a", "a/b", "skipped"}) {
		t.Errorf("saw %q, and kept %v", names, entries)
	}
}
