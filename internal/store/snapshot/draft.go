package snapshot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// MaxPart bounds the archive and the memory, each, whatever the policy's limits.
const MaxPart = 64 << 30

// Draft is a snapshot being written. Where the file system allows, its files have
// no names until Commit, so a crash leaves nothing of them.
type Draft struct {
	// Files and Memory fail at their bounds.
	Files  io.Writer
	Memory [wall.MemoryParts]io.Writer

	dir             string
	files, manifest part
	memory          [wall.MemoryParts]part
	// salt is empty, and there are no encrypters, unless it is encrypted.
	salt       string
	encrypters []*encrypter
}

type part struct {
	name    string
	file    *os.File
	named   bool // it has a temporary name
	written int64
	room    *atomic.Int64 // bytes that may yet be written; the memory's parts share it
}

// Create begins a snapshot at dir, which must be missing or empty.
func Create(dir string, maxFiles, maxMemory int64) (*Draft, error) {
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is in use; name a new folder", dir)
	}
	d := &Draft{
		dir:      filepath.Clean(dir),
		files:    part{name: FilesName, room: roomFor(maxFiles)},
		manifest: part{name: ManifestName, room: roomFor(maxManifest)},
	}
	d.Files = &d.files
	room := roomFor(maxMemory)
	for i, name := range MemoryNames() {
		d.memory[i] = part{name: name, room: room}
		d.Memory[i] = &d.memory[i]
	}
	err := os.MkdirAll(filepath.Dir(d.dir), 0o700)
	for _, p := range d.parts() {
		if err == nil {
			err = p.open(filepath.Dir(d.dir))
		}
	}
	if err != nil {
		d.Close()
		return nil, fmt.Errorf("%w; use a writable folder on a file system with hard links", err)
	}
	return d, nil
}

// Encrypt comes before anything is written. Commit must get the same key.
func (d *Draft) Encrypt(key Key) {
	d.salt = rand.Text()
	encrypting := func(p *part) io.Writer {
		e := &encrypter{to: p, key: key.forPart(d.salt, p.name)}
		d.encrypters = append(d.encrypters, e)
		return e
	}
	d.Files = encrypting(&d.files)
	for i := range d.memory {
		d.Memory[i] = encrypting(&d.memory[i])
	}
}

func (p *part) open(folder string) (err error) {
	p.file, err = os.OpenFile(folder, os.O_WRONLY|unix.O_TMPFILE, 0o400)
	if errors.Is(err, unix.EOPNOTSUPP) { // as on NFS
		return p.openNamed(folder)
	}
	return err
}

func (p *part) openNamed(folder string) (err error) {
	p.file, err = os.CreateTemp(folder, ".partial")
	p.named = err == nil
	return err
}

func roomFor(bytes int64) *atomic.Int64 {
	room := new(atomic.Int64)
	room.Store(min(bytes, MaxPart))
	return room
}

func (d *Draft) parts() []*part {
	parts := []*part{&d.files, &d.manifest}
	for i := range d.memory {
		parts = append(parts, &d.memory[i])
	}
	return parts
}

func (p *part) Write(data []byte) (int, error) {
	// The disk's last bytes are left for the records.
	const step, floor = 32 << 20, 256 << 20
	after := p.written + int64(len(data))
	if p.room.Add(-int64(len(data))) < 0 {
		return 0, fmt.Errorf("its %s would be over what the sandbox's limits allow, or over %d GiB; remove large or sparse files",
			p.name, MaxPart>>30)
	}
	var disk unix.Statfs_t
	measured := after/step != p.written/step && unix.Fstatfs(int(p.file.Fd()), &disk) == nil
	if measured && disk.Blocks > 0 && int64(disk.Bavail)*disk.Bsize < floor {
		return 0, fmt.Errorf("its %s would fill the disk; make room", p.name)
	}
	n, err := p.file.Write(data)
	p.written += int64(n)
	return n, err
}

// Commit fills in the manifest's sizes and puts the whole folder in place.
func (d *Draft) Commit(m *Manifest, key Key) error {
	for _, e := range d.encrypters {
		if err := e.Close(); err != nil {
			return err
		}
	}
	m.Salt, m.FilesBytes = d.salt, d.files.written
	for i, p := range d.memory {
		m.MemoryBytes[i] = p.written
	}
	encoded, err := encode(m, key)
	if err == nil {
		_, err = d.manifest.Write(encoded)
	}
	for _, p := range d.parts() {
		if err == nil {
			err = p.file.Sync()
		}
	}
	if err != nil {
		return err
	}
	parent := filepath.Dir(d.dir)
	staged, err := os.MkdirTemp(parent, ".partial")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staged)
	for _, p := range d.parts() {
		unnamed := rawfs.ProcPath(int(p.file.Fd()))
		if err := unix.Linkat(unix.AT_FDCWD, unnamed, unix.AT_FDCWD, filepath.Join(staged, p.name), unix.AT_SYMLINK_FOLLOW); err != nil {
			return fmt.Errorf("naming %s: %w", p.name, err)
		}
	}
	if err := atomicfile.Sync(staged); err != nil {
		return err
	}
	if err := unix.Rename(staged, d.dir); err != nil {
		return fmt.Errorf("making %s: %w", d.dir, err)
	}
	return atomicfile.Sync(parent)
}

// Close drops the draft, unless it was committed.
func (d *Draft) Close() {
	for _, p := range d.parts() {
		if p.file != nil {
			p.file.Close()
		}
		if p.named {
			_ = os.Remove(p.file.Name()) // at worst it wastes room
		}
	}
}
