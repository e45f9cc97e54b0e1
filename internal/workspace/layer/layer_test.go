package layer

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func folder(t *testing.T) int {
	t.Helper()
	fd, err := unix.Open(t.TempDir(), unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

func TestMarks(t *testing.T) {
	fd := folder(t)
	expect := func(set error, want Marks) {
		t.Helper()
		if got, err := ReadMarks(fd); set != nil || err != nil || got != want {
			t.Fatalf("set: %v; read %+v, %v; want %+v", set, got, err, want)
		}
	}
	expect(nil, Marks{})
	expect(unix.Fsetxattr(fd, XattrOpaque, []byte("x"), 0), Marks{})
	expect(SetRedirect(fd, "a/\xff b"), Marks{Redirect: "a/\xff b"})
	expect(SetOpaque(fd), Marks{Opaque: true})
}

func TestBadRedirects(t *testing.T) {
	fd := folder(t)
	for _, value := range []string{"", "/", "a", "/..", "/a/../..", "//a", "/a/", "/a\x00", strings.Repeat("/a", MaxDepth+1)} {
		if err := unix.Fsetxattr(fd, XattrRedirect, []byte(value), 0); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadMarks(fd); !errors.Is(err, ErrBadRedirect) {
			t.Errorf("redirect %q: %v", value, err)
		}
	}
}

func TestOrigin(t *testing.T) {
	fd := folder(t)
	expect := func(set error, want Origin) {
		t.Helper()
		if got, err := ReadOrigin(fd); set != nil || err != nil || got != want {
			t.Fatalf("set: %v; read %+v, %v; want %+v", set, got, err, want)
		}
	}
	expect(nil, Origin{})
	expect(unix.Fsetxattr(fd, XattrOrigin, nil, 0), Origin{Copied: true})
	expect(SetOrigin(fd, "a/b"), Origin{Copied: true, Path: "a/b"})
}

func TestWhiteout(t *testing.T) {
	fd := folder(t)
	if err := MakeWhiteout(fd, "gone"); err != nil {
		t.Fatal(err)
	}
	var gone, null unix.Stat_t
	if err := errors.Join(unix.Fstatat(fd, "gone", &gone, 0), unix.Stat("/dev/null", &null)); err != nil {
		t.Fatal(err)
	}
	if !IsWhiteout(gone.Mode, gone.Rdev) || IsWhiteout(null.Mode, null.Rdev) {
		t.Error("only a 0:0 character device is a whiteout")
	}
}

func FuzzParsePath(f *testing.F) {
	f.Add([]byte("/a/b"))
	f.Add([]byte("/a/../../b"))
	f.Fuzz(func(t *testing.T, value []byte) {
		if path, ok := parsePath(value); ok && (!filepath.IsLocal(path) || filepath.Clean(path) != path) {
			t.Errorf("accepted %q", value)
		}
	})
}
