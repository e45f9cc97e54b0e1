// Package pack compresses a program for embedding, and unpacks it once, under its
// digest, so that all sandboxes share its pages. It runs on the host.
package pack

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

const (
	// mode lets the spare user of a sandbox that root starts run the file. The folder around it is private.
	mode = 0o555
	// unusedFor is how long an entry of a cache outlasts its last use, once another is made.
	unusedFor = 24 * time.Hour
)

// Name is that of a program's packed file: NAME.SIZE.DIGEST.zst.
func Name(name string, program []byte) string {
	digest := sha256.Sum256(program)
	return fmt.Sprintf("%s.%d.%x.zst", name, len(program), digest[:16])
}

// Compress makes the content of that file.
func Compress(program []byte) ([]byte, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithWindowSize(1<<20))
	if err != nil {
		return nil, err
	}
	return encoder.EncodeAll(program, nil), nil
}

// Packed is such a file.
type Packed struct {
	files              fs.FS
	file               string
	name, size, digest string
}

// Find finds a program by its name.
func Find(files fs.FS, name string) (*Packed, error) {
	found, err := fs.Glob(files, name+".*.*.zst")
	if len(found) != 1 {
		return nil, errors.Join(err, fmt.Errorf("this build has %d programs named %s; build it again with `make build`", len(found), name))
	}
	parts := strings.Split(found[0], ".")
	return &Packed{files, found[0], name, parts[1], parts[2]}, nil
}

func (p *Packed) writeTo(f *os.File) error {
	compressed, err := p.files.Open(p.file)
	if err != nil {
		return err
	}
	defer compressed.Close()
	decoder, err := zstd.NewReader(compressed)
	if err != nil {
		return err
	}
	defer decoder.Close()
	if _, err := io.Copy(f, decoder); err != nil {
		return err
	}
	return f.Chmod(mode)
}

// Unpack returns the program's path below folder, free of symbolic links. It writes
// the file if it is missing or damaged. Runs that race each write the same one.
func (p *Packed) Unpack(folder string) (string, error) {
	own := filepath.Join(folder, p.digest)
	path := filepath.Join(own, p.name)
	_ = os.Chtimes(own, time.Time{}, time.Now()) // at worst it is unpacked again
	if info, err := os.Lstat(path); err == nil && info.Mode() == mode && fmt.Sprint(info.Size()) == p.size {
		return filepath.EvalSymlinks(path)
	}
	DropUnused(folder)
	if err := os.MkdirAll(own, 0o700); err != nil {
		return "", err
	}
	// A child that was forked while the file is open for writing would keep it from being run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := (atomicfile.Options{}).Fill(path, p.writeTo); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// DropUnused removes from a cache what other versions left, and no run has used for a day.
// Anything that it misses only takes room.
func DropUnused(folder string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > unusedFor {
			_ = os.RemoveAll(filepath.Join(folder, entry.Name()))
		}
	}
}

// CanRunIn reports whether a folder's mount allows programs to run.
func CanRunIn(folder string) bool {
	var mount unix.Statfs_t
	return unix.Statfs(folder, &mount) == nil && mount.Flags&unix.ST_NOEXEC == 0
}

// InMemory unpacks the program into a file that nobody can change.
func (p *Packed) InMemory() (*os.File, error) {
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(p.name, flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.3, any such file can run
		fd, err = unix.MemfdCreate(p.name, flags)
	}
	if err != nil {
		return nil, fmt.Errorf("unpacking %s into memory: %w", p.name, err)
	}
	f := os.NewFile(uintptr(fd), p.name)
	defer f.Close()
	if err = p.writeTo(f); err == nil {
		_, err = unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		return nil, fmt.Errorf("unpacking %s into memory: %w", p.name, err)
	}
	return os.Open(rawfs.ProcPath(fd)) // for reading only
}
