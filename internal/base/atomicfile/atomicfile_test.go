package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// expect checks that path is a private file with this content, and alone in its folder.
func expect(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
	if info, _ := os.Lstat(path); info.Mode() != 0o600 {
		t.Errorf("the mode is %v", info.Mode())
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the folder has %v", entries)
	}
}

func TestAFailedWriteLeavesTheOldContent(t *testing.T) {
	for _, o := range []Options{{}, {NoSync: true}, {TempSuffix: ".part"}} {
		path := filepath.Join(t.TempDir(), "file")
		if err := errors.Join(Write(path, []byte("first")), o.Write(path, []byte("old"))); err != nil {
			t.Fatal(err)
		}
		failure := errors.New("no more")
		err := o.Fill(path, func(f *os.File) error {
			_, err := f.WriteString("half")
			return errors.Join(err, failure)
		})
		if !errors.Is(err, failure) {
			t.Errorf("%+v: got %v", o, err)
		}
		expect(t, path, "old")
	}
}

func TestNoReplace(t *testing.T) {
	path, o := filepath.Join(t.TempDir(), "file"), Options{NoReplace: true}
	if err := o.Write(path, []byte("first")); err != nil {
		t.Fatal(err)
	}
	if err := o.Write(path, []byte("second")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	expect(t, path, "first")
}

func TestLinksAreNotFollowed(t *testing.T) {
	path, other := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "other")
	if err := errors.Join(Write(other, []byte("other")), os.Symlink(other, path), Write(path, []byte("new"))); err != nil {
		t.Fatal(err)
	}
	expect(t, path, "new")
	if err := os.Symlink(other, path+".part"); err != nil {
		t.Fatal(err)
	}
	if (Options{TempSuffix: ".part"}).Write(path, nil) == nil {
		t.Error("wrote through a link at the temporary name")
	}
	expect(t, other, "other")
}
