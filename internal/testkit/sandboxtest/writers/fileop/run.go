package fileop

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// Runner carries out ops in the process's working folder.
type Runner struct {
	files   map[int]*os.File
	mapping []byte
	watcher watcher
}

// NewRunner returns a Runner that has nothing open.
func NewRunner() *Runner { return &Runner{files: map[int]*os.File{}} }

// Run carries out one op. A failure that has no error number of its own is EIO.
func (r *Runner) Run(op Op) Result {
	text, err := r.run(op)
	if err == nil {
		return Result{Text: text}
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return Result{Errno: errno, Text: text}
	}
	return Result{Errno: unix.EIO, Text: text + err.Error()}
}

func (r *Runner) run(op Op) (string, error) {
	switch op.Kind {
	case Stat, Lstat, List, Read, ReadText, ReadMap, Readlink, Tree:
		return look(op)
	case Open, OpenAppend:
		return "", r.open(op)
	case ReadOpen, StatOpen, AppendOpen, Close:
		return r.useOpen(op)
	case Map, WriteMap, Unmap:
		return "", r.useMapping(op)
	case Enter:
		return "", os.Chdir(op.Path)
	case Shell:
		output, err := exec.Command("sh", "-ec", op.Data).CombinedOutput()
		return string(output), err
	case Flood:
		return "", flood(op.Path, op.N)
	case Watch:
		return "", r.watcher.add(op.Path)
	case Await:
		return r.watcher.await(op.Data)
	}
	return "", change(op)
}

func change(op Op) error {
	write := func(f *os.File) error {
		_, err := f.Write(op.Content())
		return err
	}
	switch op.Kind {
	case Write:
		return withFile(op.Path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, write)
	case Append:
		return withFile(op.Path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, write)
	case Create:
		return withFile(op.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, write)
	case WriteAt:
		return withFile(op.Path, os.O_WRONLY, func(f *os.File) error {
			_, err := f.WriteAt(op.Content(), int64(op.N))
			return err
		})
	case Rewrite:
		return withFile(op.Path, os.O_WRONLY, func(f *os.File) error {
			info, err := f.Stat()
			if err != nil {
				return err
			}
			_, err = f.Write(fill(op.Data, int(info.Size())))
			return err
		})
	case Truncate:
		return unix.Truncate(op.Path, int64(op.N))
	case Chmod:
		return unix.Chmod(op.Path, uint32(op.N))
	case Backdate:
		return unix.UtimesNano(op.Path, []unix.Timespec{{Sec: int64(op.N)}, {Sec: int64(op.N)}})
	case Mkdir:
		return unix.Mkdir(op.Path, 0o755)
	case Rmdir:
		return unix.Rmdir(op.Path)
	case Unlink:
		return unix.Unlink(op.Path)
	case RemoveTree:
		return os.RemoveAll(op.Path)
	case Rename:
		return unix.Rename(op.Path, op.To)
	case Exchange:
		return unix.Renameat2(unix.AT_FDCWD, op.Path, unix.AT_FDCWD, op.To, unix.RENAME_EXCHANGE)
	case Link:
		return unix.Link(op.Path, op.To)
	case Symlink:
		return unix.Symlink(op.To, op.Path)
	}
	return fmt.Errorf("unknown op %q", op.Kind)
}

func withFile(path string, flags int, use func(*os.File) error) error {
	f, err := os.OpenFile(path, flags, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

func fill(pattern string, size int) []byte {
	return bytes.Repeat([]byte(pattern), size/len(pattern)+1)[:size]
}

// flood takes turns between two files, because inotify folds an event into a like one before it.
func flood(folder string, events int) error {
	for i := range events {
		if err := unix.Chmod(fmt.Sprint(folder, "/", i%2), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) open(op Op) error {
	if old := r.files[op.N]; old != nil {
		delete(r.files, op.N)
		if err := old.Close(); err != nil {
			return err
		}
	}
	flags := os.O_RDONLY
	if op.Kind == OpenAppend {
		flags = os.O_RDWR | os.O_APPEND
	}
	f, err := os.OpenFile(op.Path, flags, 0)
	if err != nil {
		return err
	}
	if _, err := regularSize(f); err != nil {
		return errors.Join(err, f.Close())
	}
	r.files[op.N] = f
	if op.Kind == OpenAppend {
		_, err = f.Write(op.Content())
	}
	return err
}

func (r *Runner) useOpen(op Op) (string, error) {
	f := r.files[op.N]
	if f == nil {
		return "", unix.EBADF
	}
	switch op.Kind {
	case ReadOpen:
		content, err := readFromStart(f)
		return Digest(content), err
	case StatOpen:
		info, err := f.Stat()
		if err != nil {
			return "", err
		}
		return describe(info, op.Links), nil
	case AppendOpen:
		_, err := f.Write(op.Content())
		return "", err
	}
	delete(r.files, op.N)
	return "", f.Close()
}

func (r *Runner) useMapping(op Op) error {
	if op.Kind == Map {
		return withFile(op.Path, os.O_RDWR, func(f *os.File) error {
			size, err := regularSize(f)
			if err != nil {
				return err
			}
			r.mapping, err = unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			return err
		})
	}
	mapping := r.mapping
	if mapping == nil {
		return unix.EBADF
	}
	if op.Kind == WriteMap {
		copy(mapping, fill(op.Data, len(mapping)))
		return nil
	}
	r.mapping = nil
	return unix.Munmap(mapping)
}
