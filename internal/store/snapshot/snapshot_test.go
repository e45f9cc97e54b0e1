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

	"github.com/glassroom-sandbox/glassroom/internal/store"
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

func readMemory(dir string, key Key, part int) (string, error) {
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
	data, err := io.ReadAll(parts[part])
	return string(data), errors.Join(err, s.Finish())
}

func TestOnlyAnUntouchedSnapshotOpens(t *testing.T) {
	if got, err := readMemory(written(t), testKey, 2); got != "memory" || err != nil {
		t.Fatalf("got %q, %v", got, err)
	}
	if _, err := readMemory(written(t), Key("another host's"), 2); err == nil || !strings.Contains(err.Error(), "snapshot.key") {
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
		{ManifestName, edit(`"version":1`, `"version":3`), "has format 3"},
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
		if _, err := readMemory(dir, testKey, 2); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func writtenEncrypted(t *testing.T) string {
	t.Helper()
	dir := t.TempDir() + "/snapshot"
	draft, err := Create(dir, 1000, 1000)
	if err != nil {
		t.Fatal(err)
	}
	defer draft.Close()
	draft.Encrypt(testKey)
	_, filesErr := io.WriteString(draft.Files, "files.")
	_, memoryErr := io.WriteString(draft.Memory[0], "memory")
	if err := errors.Join(filesErr, memoryErr, draft.Commit(&Manifest{Run: "abc"}, testKey)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestEveryByteOfAnEncryptedSnapshotCounts(t *testing.T) {
	dir := writtenEncrypted(t)
	if got, err := readMemory(dir, testKey, 0); got != "memory" || err != nil {
		t.Fatalf("got %q, %v", got, err)
	}
	if _, err := readMemory(dir, Key("another host's"), 0); err == nil || !strings.Contains(err.Error(), "snapshot.key") {
		t.Errorf("another key got %v", err)
	}
	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		if err = errors.Join(err, os.Chmod(path, 0o600)); err != nil {
			t.Fatal(err)
		}
		return data
	}
	opensWith := func(name string, data []byte) bool {
		if err := os.WriteFile(dir+"/"+name, data, 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := readMemory(dir, testKey, 0)
		return got != "" || err == nil
	}
	for _, name := range []string{ManifestName, "state"} {
		data := read(dir + "/" + name)
		for i := range data {
			changed := bytes.Clone(data)
			changed[i] ^= 1 << (i % 8)
			if opensWith(name, changed) {
				t.Errorf("a change to byte %d of %s is not noticed", i, name)
			}
		}
		if !opensWith(name, data) {
			t.Fatalf("%s does not open as it was", name)
		}
	}
	for _, other := range []string{dir + "/" + FilesName, writtenEncrypted(t) + "/state"} {
		if opensWith("state", read(other)) {
			t.Errorf("%s can stand in for the state", other)
		}
	}
}

func TestSealedFilesOpenOnlyForTheirPurposeAndKey(t *testing.T) {
	sealed := testKey.Seal("about", []byte("token"))
	if plain, err := testKey.Open("about", sealed); string(plain) != "token" || err != nil || bytes.Contains(sealed, plain) {
		t.Fatalf("%q opens as %q, %v", sealed, plain, err)
	}
	_, otherPurpose := testKey.Open("other", sealed)
	_, otherKey := Key("other").Open("about", sealed)
	_, short := testKey.Open("about", sealed[:5])
	if otherPurpose == nil || otherKey == nil || short == nil {
		t.Error(otherPurpose, otherKey, short)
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

func TestTheKeyCanLieOnOtherStorage(t *testing.T) {
	st, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	key, err := LoadKey(st)
	elsewhere := t.TempDir() + "/key"
	if err = errors.Join(err, os.Rename(keyPath(st), elsewhere), os.Symlink(elsewhere, keyPath(st))); err != nil {
		t.Fatal(err)
	}
	if linked, err := LoadKey(st); !bytes.Equal(linked, key) || err != nil {
		t.Errorf("through a link, the key is %x: %v", linked, err)
	}
	if err := os.Remove(elsewhere); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadKey(st); err == nil {
		t.Error("while that storage is away, a new key is made")
	}
}
