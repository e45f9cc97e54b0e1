package snapshot

import (
	"bytes"
	"errors"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var testKey = Key("the host's key")

func written(t *testing.T) string {
	t.Helper()
	dir := t.TempDir() + "/new/snapshot"
	draft, err := Create(dir, 5, 6)
	if err != nil {
		t.Fatal(err)
	}
	defer draft.Close()
	_, filesErr := io.WriteString(draft.Files, "files")
	_, memoryErr := io.WriteString(draft.Memory[2], "memory")
	for _, part := range []io.Writer{draft.Files, draft.Memory[0]} {
		if _, err := io.WriteString(part, "!"); err == nil || !strings.Contains(err.Error(), "would be over") {
			t.Fatalf("a byte past the bound got %v", err)
		}
	}
	if early, _ := os.ReadDir(dir + "/.."); len(early) > 0 {
		t.Fatalf("a crash now would leave %v", early)
	}
	if err := errors.Join(filesErr, memoryErr, draft.Commit(&Manifest{Run: "abc"}, testKey)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func readMemory(dir string, key Key) (string, error) {
	s, err := Open(dir, key)
	if err != nil {
		return "", err
	}
	parts, err := s.Memory()
	if err != nil {
		return "", err
	}
	for _, f := range parts {
		defer f.Close()
	}
	data, err := io.ReadAll(parts[2])
	return string(data), err
}

func TestOnlyAnUntouchedSnapshotOpens(t *testing.T) {
	if got, err := readMemory(written(t), testKey); got != "memory" || err != nil {
		t.Fatalf("got %q, %v", got, err)
	}
	if _, err := readMemory(written(t), Key("another host's")); err == nil || !strings.Contains(err.Error(), "snapshot.key") {
		t.Errorf("another key got %v", err)
	}
	edit := func(from, to string) func(string, []byte) error {
		return func(path string, old []byte) error {
			return os.WriteFile(path, bytes.Replace(old, []byte(from), []byte(to), 1), 0o600)
		}
	}
	for _, test := range []struct {
		name    string
		replace func(path string, old []byte) error
		want    string
	}{
		{ManifestName, edit(`"abc"`, `"abd"`), "has been changed"},
		{ManifestName, edit(`"version":1`, `"version":2`), "has format 2"},
		{ManifestName, edit(`{`, strings.Repeat(" ", maxManifest)+`{`), "is damaged"},
		{ManifestName, func(path string, _ []byte) error { return unix.Mkfifo(path, 0o600) }, "not a plain file"},
		{"pages", edit("ory", ""), "has 3 bytes"},
		{"pages", func(path string, _ []byte) error { return os.Mkdir(path, 0o700) }, "not a plain file"},
		{"pages", func(path string, old []byte) error {
			return errors.Join(os.WriteFile(path+"2", old, 0o600), os.Symlink(path+"2", path))
		}, "symbolic links"},
	} {
		dir := written(t)
		path := dir + "/" + test.name
		old, err := os.ReadFile(path)
		if err = errors.Join(err, os.Remove(path), test.replace(path, old)); err != nil {
			t.Fatal(err)
		}
		if _, err := readMemory(dir, testKey); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func FuzzManifest(f *testing.F) {
	original := Manifest{Run: "abc", Lineage: "L", Programs: map[int]string{7: "/bin/<sh>"}}
	encoded, err := encode(&original, testKey)
	if m, decodeErr := decode(encoded, testKey); err != nil || decodeErr != nil || !reflect.DeepEqual(m, original) {
		f.Fatal(m, err, decodeErr)
	}
	f.Add(encoded)
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if m, err := decode(encoded, testKey); err == nil && !reflect.DeepEqual(m, original) {
			t.Fatalf("accepted %+v, which was never signed", m)
		}
	})
}

// The file systems that need this, such as NFS, are not at hand.
func TestDraftWithPassingNames(t *testing.T) {
	parent := t.TempDir()
	draft, err := Create(parent+"/snapshot", 5, 6)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range draft.parts() {
		err = errors.Join(err, p.file.Close(), p.openNamed(parent))
	}
	_, writeErr := io.WriteString(draft.Files, "files")
	err = errors.Join(err, writeErr, draft.Commit(&Manifest{}, testKey))
	draft.Close()
	_, openErr := Open(parent+"/snapshot", testKey)
	if left, _ := os.ReadDir(parent); errors.Join(err, openErr) != nil || len(left) != 1 {
		t.Errorf("the folder has %v: %v", left, errors.Join(err, openErr))
	}
}
