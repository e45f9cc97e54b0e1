package ledger

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) (*Ledger, *os.File) {
	t.Helper()
	file, err := OpenFile(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return New(int(file.Fd()), 1<<20), file
}

func TestADeletedFileIsChargedUntilItsLastUserIsGone(t *testing.T) {
	path := t.TempDir() + "/ledger"
	holder, holdersFile := open(t, path)
	other, _ := open(t, path)
	folder, err := os.Open(t.TempDir())
	must(t, err)
	defer folder.Close()
	dir, fd := int(folder.Fd()), -1
	must(t, holder.Make(dir, "f", func() (err error) {
		fd, err = unix.Openat(dir, "f", unix.O_CREAT|unix.O_WRONLY, 0o600)
		return err
	}))
	defer unix.Close(fd)
	resize := func(size int64) error {
		return holder.Write(fd, func(int64) int64 { return size }, func() error { return unix.Ftruncate(fd, size) })
	}
	_, err = holder.Pin(fd)
	must(t, errors.Join(err, other.Unlink(dir, "f", 0), resize(512<<10), other.Recount(nil)))
	if used, err := other.Used(); used != 512<<10+block || err != nil {
		t.Errorf("while it is open, the count is %d: %v", used, err)
	}
	if err := resize(1 << 20); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("growing past the quota gives %v", err)
	}
	if _, err := other.Pin(fd); !errors.Is(err, unix.ENOENT) {
		t.Errorf("a pin that comes too late gives %v", err)
	}
	holdersFile.Close() // as when its process is killed
	if used, err := other.Used(); used != 0 || err != nil {
		t.Errorf("afterwards, the count is %d: %v", used, err)
	}
}

func TestNoDeletedFileGoesUnnoted(t *testing.T) {
	l, _ := open(t, t.TempDir()+"/ledger")
	must(t, l.update(func(b *books) error {
		for inode := range uint64(maxDeleted) {
			b.deleted[1<<40+inode], l.pins[1<<40+inode] = 0, 1
		}
		return nil
	}))
	path := t.TempDir() + "/f"
	must(t, os.WriteFile(path, nil, 0o600))
	folder, err := os.Open(filepath.Dir(path))
	must(t, err)
	defer folder.Close()
	if err := l.Unlink(int(folder.Fd()), "f", 0); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("with the most files deleted and open, one more gives %v", err)
	}
	l.dropPin(1 << 40)
	must(t, l.Unlink(int(folder.Fd()), "f", 0))
}

func TestOnlyARecountUsesADamagedLedger(t *testing.T) {
	path := t.TempDir() + "/ledger"
	l, _ := open(t, path)
	must(t, os.WriteFile(path, []byte("damaged"), 0o600))
	if err := l.Make(unix.AT_FDCWD, "x", func() error { return nil }); !errors.Is(err, errDamaged) {
		t.Errorf("a change gives %v", err)
	}
	must(t, l.Recount(nil))
	_, err := l.Used()
	must(t, err)

	later := strings.Replace(string(new(books).encode()), "000001", "000002", 1)
	must(t, os.WriteFile(path, []byte(later), 0o600))
	if err := l.Recount(nil); !errors.Is(err, ErrVersion) {
		t.Errorf("a recount of a later version gives %v", err)
	}
}

func TestAWalkDoesNotFollowAMovedFolderOut(t *testing.T) {
	top := t.TempDir()
	must(t, errors.Join(os.MkdirAll(top+"/volume/a/b", 0o700), os.Mkdir(top+"/outside", 0o700)))
	var visited []string
	err := walk(unix.AT_FDCWD, top+"/volume", func(_ int, name string, _ *unix.Statx_t) error {
		visited = append(visited, name)
		return os.Rename(top+"/volume/a", top+"/outside/a")
	})
	if !errors.Is(err, unix.ESTALE) || len(visited) != 1 {
		t.Errorf("it visited %q, and gave %v", visited, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add((&books{used: 9000, deleted: map[uint64]int64{7: 4096}}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		b, err := decode(data)
		if err != nil {
			return
		}
		again, err := decode(b.encode())
		if err != nil || b.used < 0 || again.used != b.used || !maps.Equal(again.deleted, b.deleted) {
			t.Fatalf("%+v comes back as %+v: %v", b, again, err)
		}
	})
}
