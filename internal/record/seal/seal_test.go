package seal

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"filippo.io/age"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const private = "only-for-the-key-holder"

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// describe lists all that matters of a tree.
func describe(t *testing.T, root string) (list string) {
	check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		var st unix.Stat_t
		check(t, unix.Lstat(path, &st))
		link, _ := os.Readlink(path)
		list += fmt.Sprintf("%q %o %v %d %q", path, st.Mode, st.Mtim, st.Nlink, link)
		for _, name := range []string{"user.overlay.opaque", "user.overlay.origin"} {
			value := make([]byte, 64)
			if n, err := unix.Lgetxattr(path, name, value); err == nil {
				list += fmt.Sprintf(" %s=%q", name, value[:n])
			}
		}
		if st.Mode&unix.S_IFMT == unix.S_IFREG && st.Mode&0o400 != 0 {
			f, err := os.Open(path)
			check(t, err)
			defer f.Close()
			for _, offset := range []int64{0, 1 << 30} {
				data, _ := io.ReadAll(io.NewSectionReader(f, offset, 32))
				list += fmt.Sprintf(" %d %q", st.Size, data)
			}
		}
		list += "\n"
		return nil
	}))
	return list
}

func sealedRun(t *testing.T) (run *store.Run, key []age.Identity, layer string) {
	// Without capabilities, permissions bind root too. The thread ends with the test.
	runtime.LockOSThread()
	check(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
	identity, err := age.GenerateX25519Identity()
	check(t, err)
	st, err := store.Open(t.TempDir())
	check(t, err)
	t.Cleanup(func() { _ = store.RemoveTree(st.Dir()) })
	run, err = st.Create(store.Info{Command: []string{"sh", private}, EncryptTo: []string{identity.Recipient().String()}}, nil)
	check(t, err)
	in := func(name string) string { return run.Path("layer/upper/" + name) }
	for _, path := range []string{run.RecordPath(), run.Path("home/notes"), run.Path("root.tar"), in(private), in("dir/caf\xe9\n"), in("shut/in"), in("unreadable"), in("sparse")} {
		check(t, store.WriteFile(path, []byte(private)))
	}
	sparse, err := os.OpenFile(in("sparse"), os.O_WRONLY, 0)
	check(t, err)
	_, err = sparse.WriteAt([]byte("far"), 1<<30)
	check(t, err, sparse.Truncate(2<<30), sparse.Close(),
		os.Symlink("/etc/passwd", in("link")), os.Link(in(private), in("twin")),
		unix.Mknod(in("whiteout"), unix.S_IFCHR, 0), unix.Mkfifo(in("fifo"), 0o640),
		unix.Setxattr(in("dir"), "user.overlay.opaque", []byte("y"), 0),
		unix.Setxattr(in(private), "user.overlay.origin", nil, 0),
		unix.Setxattr(in("sparse"), "user.overlay.origin", []byte("\x00\xfb\n"), 0),
		unix.Chmod(in("dir"), 0o555), unix.Chmod(in("twin"), 0o4755), unix.Chmod(in("unreadable"), 0), unix.Chmod(in("shut"), 0))
	layer = describe(t, run.LayerDir())
	check(t, Seal(run), run.Finish(nil))
	return run, []age.Identity{identity}, layer
}

func wantNothingClear(t *testing.T, run *store.Run) {
	t.Helper()
	entries, err := os.ReadDir(run.Dir())
	check(t, err)
	for _, entry := range entries {
		data, err := os.ReadFile(run.Path(entry.Name()))
		if err != nil || bytes.Contains(data, []byte(private)) || len(data) > 1<<20 {
			t.Errorf("%s is in the clear, or has swollen to %d bytes: %v", entry.Name(), len(data), err)
		}
	}
}

func TestSealAndOpen(t *testing.T) {
	run, key, layer := sealedRun(t)
	wantNothingClear(t, run)
	if !run.HasUnapplied() {
		t.Error("sealed changes no longer count as unapplied")
	}
	stranger, _ := age.GenerateX25519Identity()
	for _, wrong := range [][]age.Identity{nil, {stranger}} {
		_, recordErr := OpenRecord(run, wrong)
		if _, err := Open(run, wrong); !errors.Is(err, ErrNeedsIdentity) || !errors.Is(recordErr, ErrNeedsIdentity) {
			t.Errorf("without the key: %v; %v", err, recordErr)
		}
	}
	record, err := OpenRecord(run, key)
	check(t, err)
	defer record.Close()
	if data, _ := io.ReadAll(record); string(data) != private {
		t.Errorf("record %q", data)
	}
	for _, dies := range []bool{false, true, false} {
		reseal, err := Open(run, key)
		check(t, err)
		if got := describe(t, run.LayerDir()); got != layer {
			t.Fatalf("got\n%swant\n%s", got, layer)
		}
		if data, _ := os.ReadFile(run.Path("root.tar")); string(data) != private {
			t.Errorf("root.tar holds %q", data)
		}
		if dies {
			check(t, run.Store().Recover(Seal))
		} else {
			check(t, reseal())
		}
		wantNothingClear(t, run)
	}
}

func TestADamagedArchiveIsKept(t *testing.T) {
	run, key, _ := sealedRun(t)
	path := run.LayerDir() + store.SealedSuffix
	data, err := os.ReadFile(path)
	check(t, err, os.WriteFile(path, data[:len(data)-1], 0o600))
	if _, err := Open(run, key); err == nil || !strings.Contains(err.Error(), "decrypt the layer") {
		t.Errorf("got %v", err)
	}
	wantNothingClear(t, run)
	if after, _ := os.ReadFile(path); len(after) != len(data)-1 {
		t.Error("the archive was replaced")
	}
}

func TestUnpackStaysInside(t *testing.T) {
	outside := t.TempDir()
	check(t, os.Chmod(outside, 0o700))
	link := &tar.Header{Typeflag: tar.TypeSymlink, Name: "link", Linkname: outside}
	for _, hostile := range []*tar.Header{
		{Typeflag: tar.TypeReg, Name: "link/f"}, {Typeflag: tar.TypeFifo, Name: "link/f"}, {Typeflag: tar.TypeDir, Name: "link", Mode: 0o777},
		{Typeflag: tar.TypeReg, Name: filepath.Join(outside, "f")}, {Typeflag: tar.TypeFifo, Name: "../f"}, {Typeflag: tar.TypeBlock, Name: "disk"},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		check(t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{versionRecord: archiveVersion}}),
			w.WriteHeader(link), w.WriteHeader(hostile), w.Close())
		err := unpack(&archive, filepath.Join(t.TempDir(), "tree"))
		entries, _ := os.ReadDir(outside)
		if info, _ := os.Stat(outside); err == nil || len(entries) > 0 || info.Mode().Perm() != 0o700 {
			t.Errorf("%q: %v, %v", hostile.Name, err, entries)
		}
	}
}

func TestAPrivateKeyAsRecipientIsNotEchoed(t *testing.T) {
	identity, _ := age.GenerateX25519Identity()
	if _, err := ParseRecipients([]string{identity.String()}); err == nil || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got %v", err)
	}
}
