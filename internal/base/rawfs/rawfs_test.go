package rawfs

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// scene returns a folder with a file, a folder, a FIFO and a link to "/file".
func scene(t *testing.T) (path string, fd int) {
	path = t.TempDir()
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	err = errors.Join(err, os.WriteFile(path+"/file", []byte("content"), 0o600), os.Mkdir(path+"/dir", 0o700),
		unix.Mkfifo(path+"/fifo", 0o600), os.Symlink("/file", path+"/link"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(fd) })
	return path, fd
}

func TestOpenKeepsToItsRule(t *testing.T) {
	_, dir := scene(t)
	for _, c := range []struct {
		path string
		rule uint64
		want error
	}{
		{"dir/../file", Beneath, nil}, {"link", Beneath, unix.ELOOP}, {"../file", Beneath, unix.EXDEV},
		{"file", NoLinks, nil}, {"link", NoLinks, unix.ELOOP}, {"link", InRoot, nil}, {"../../file", InRoot, nil},
	} {
		fd, err := Open(dir, c.path, unix.O_RDONLY, c.rule)
		if !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
		if err == nil {
			if data, _ := io.ReadAll(File(fd).Content()); string(data) != "content" {
				t.Errorf("%+v: read %q", c, data)
			}
			unix.Close(fd)
		}
	}
}

func TestReadDirListsMoreThanOneBuffer(t *testing.T) {
	path, dir := scene(t)
	want := map[string]uint32{"file": unix.S_IFREG, "dir": unix.S_IFDIR, "fifo": unix.S_IFIFO, "link": unix.S_IFLNK}
	for i := range 200 {
		name := fmt.Sprintf("%0200d", i)
		want[name] = unix.S_IFREG
		if err := os.WriteFile(path+"/"+name, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got := map[string]uint32{}
	err := ReadDir(dir, func(e Entry) bool {
		got[e.Name] = e.Kind
		return true
	})
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %d entries, %v; want %d", len(got), err, len(want))
	}
}

func TestLinksAreDescribedAndNotEntered(t *testing.T) {
	path, dir := scene(t)
	st, err := StatAt(dir, "link")
	if target, _ := ReadLink(dir, "link"); err != nil || Kind(&st) != unix.S_IFLNK || target != "/file" {
		t.Errorf("got mode %o and target %q, %v", st.Mode, target, err)
	}
	if err := os.Symlink("dir", path+"/other"); err != nil {
		t.Fatal(err)
	}
	nothing := func(int, string) error { return nil }
	if viaLink, direct := EachEntry(dir, "other", nothing), EachEntry(dir, "dir", nothing); viaLink == nil || direct != nil {
		t.Errorf("got %v through a link, and %v without", viaLink, direct)
	}
}

func TestXattrs(t *testing.T) {
	_, dir := scene(t)
	if err := unix.Fsetxattr(dir, "user.a", []byte("1"), 0); err != nil {
		t.Skip(err)
	}
	if names, err := Xattrs(dir); !slices.Contains(names, "user.a") || slices.Contains(names, "") {
		t.Errorf("got %q, %v", names, err)
	}
}
