package wasm

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	"github.com/tetratelabs/wazero/sys"

	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// view is the jail's root as a module sees it. The mounts decide what is there
// and what can be written. This follows links itself, refuses what mounts
// cannot, and reports each call. Only the module's one thread uses it.
type view struct {
	wasi.UnimplementedFS // WASI has no chmod
	root                 wasi.FS
	shares               []wall.Share
	noExec, watchReads   bool

	// questions is nil if no folder of the host's is shared.
	questions io.ReadWriter

	reports io.Writer
	encoded []byte
	exe     string
}

func newView(s *setup.Wasm, reports io.Writer) *view {
	v := &view{root: sysfs.DirFS("/"), noExec: s.NoExecScratch, watchReads: s.WatchReads, reports: reports}
	for _, granted := range s.Shares {
		v.shares = append(v.shares, granted.Share)
	}
	return v
}

// report writes at once. No goroutine could be relied on to do it later, since
// Go cannot interrupt a module's native code, and the jail ends by being killed.
func (v *view) report(o wall.Observation) {
	o.PID, o.Exe, o.Count = setup.ModulePID, v.exe, 1
	v.encoded = o.Append(v.encoded[:0])
	if _, err := v.reports.Write(v.encoded); err != nil {
		os.Exit(1)
	}
}

// done reports a call's outcome and returns it.
func (v *view) done(action wall.Action, name, to string, errno wasi.Errno) wasi.Errno {
	quiet := action == wall.Look || action == wall.Read && (!v.watchReads || name == "/")
	if errno != 0 || !quiet {
		number, _ := errno.Unwrap().(syscall.Errno) //nolint:errorlint // it is that or nil
		v.report(wall.Observation{Action: action, Path: name, To: to, Known: true, Errno: number})
	}
	return errno
}

// find resolves a name as the host has it now.
func (v *view) find(name string, use wall.Use, follow bool) (string, wasi.Errno) {
	refusal := v.ask(name, use, follow)
	found, errno := v.resolve(name, follow)
	if errno == 0 && refusal == 0 && found != path.Join("/", name) {
		refusal = v.ask(found, use, false) // the host spares itself some links
	}
	return found, cmp.Or(errno, refusal)
}

// source resolves a name that is to be read.
func (v *view) source(name string, follow bool) (string, wasi.Errno) {
	return v.find(name, wall.UseRead, follow)
}

// target resolves a name that is to be changed.
func (v *view) target(name string, use wall.Use, follow bool) (string, wasi.Errno) {
	name, errno := v.find(name, use, follow)
	if sh := v.shareOf(name); errno == 0 && sh != nil && sh.Guard != nil && sh.Guard.Refuses(strings.TrimPrefix(name[len(sh.Target):], "/")) {
		errno = wasi.EACCES
	}
	return name, errno
}

// change does something to a name, without following a link there.
func (v *view) change(action wall.Action, name string, do func(string) wasi.Errno) wasi.Errno {
	use := wall.UseCreate
	if action == wall.Delete {
		use = wall.UseRemove
	}
	name, errno := v.target(name, use, false)
	if errno == 0 {
		errno = do(name)
	}
	return v.done(action, name, "", errno)
}

func (v *view) OpenFile(given string, flag wasi.Oflag, _ fs.FileMode) (file wasi.File, errno wasi.Errno) {
	action, use, find := wall.Read, wall.UseRead, v.find
	if flag&(wasi.O_RDWR|wasi.O_WRONLY|wasi.O_CREAT|wasi.O_TRUNC) != 0 {
		action, use, find = wall.Write, wall.UseChange, v.target
	}
	const fresh = wasi.O_CREAT | wasi.O_EXCL
	name, errno := find(given, use, flag&wasi.O_NOFOLLOW == 0 && flag&fresh != fresh)
	if errno == 0 {
		// In a folder that is written through, a FIFO leads to a process of the host.
		if info, _ := v.root.Lstat(name); info.Mode&fs.ModeNamedPipe != 0 {
			errno = wasi.EACCES
		}
	}
	if errno == 0 {
		// WASI has no modes, and wazero's would keep the files from other users.
		file, errno = v.root.OpenFile(name, flag|wasi.O_NOFOLLOW, 0o644)
	}
	return file, v.done(action, name, "", errno)
}

func (v *view) Stat(name string) (sys.Stat_t, wasi.Errno)  { return v.look(name, true) }
func (v *view) Lstat(name string) (sys.Stat_t, wasi.Errno) { return v.look(name, false) }

func (v *view) look(name string, follow bool) (info sys.Stat_t, errno wasi.Errno) {
	if name, errno = v.find(name, wall.UseLook, follow); errno == 0 {
		info, errno = v.root.Lstat(name)
	}
	return info, v.done(wall.Look, name, "", errno)
}

func (v *view) Readlink(name string) (string, wasi.Errno) {
	name, errno := v.source(name, false)
	if errno != 0 {
		return "", errno
	}
	return v.root.Readlink(name)
}

func (v *view) Mkdir(name string, _ fs.FileMode) wasi.Errno {
	name = strings.TrimSuffix(name, "/")
	// Libraries make each folder of a path in turn, and expect this answer.
	if found, errno := v.find(name, wall.UseLook, false); errno == 0 {
		if _, errno := v.root.Lstat(found); errno == 0 {
			return wasi.EEXIST
		}
	}
	return v.change(wall.Write, name, func(name string) wasi.Errno { return v.root.Mkdir(name, 0o755) })
}

func (v *view) Rmdir(name string) wasi.Errno {
	return v.change(wall.Delete, strings.TrimSuffix(name, "/"), v.root.Rmdir)
}

func (v *view) Unlink(name string) wasi.Errno { return v.change(wall.Delete, name, v.root.Unlink) }

func (v *view) Symlink(text, name string) wasi.Errno {
	return v.change(wall.Write, name, func(name string) wasi.Errno { return wasi.UnwrapOSError(os.Symlink(text, name)) })
}

func (v *view) Link(from, name string) wasi.Errno {
	return v.change(wall.Write, name, func(name string) wasi.Errno {
		from, errno := v.target(from, wall.UseChange, false)
		if errno != 0 {
			return errno
		}
		return v.root.Link(from, name)
	})
}

func (v *view) Rename(from, to string) wasi.Errno {
	from, fromErrno := v.target(strings.TrimSuffix(from, "/"), wall.UseRemove, false)
	to, toErrno := v.target(strings.TrimSuffix(to, "/"), wall.UseRemove, false)
	errno := cmp.Or(fromErrno, toErrno)
	if errno == 0 {
		errno = v.root.Rename(from, to)
	}
	return v.done(wall.Rename, from, to, errno)
}

func (v *view) Utimens(name string, accessed, modified int64) wasi.Errno {
	name, errno := v.target(name, wall.UseChange, true)
	if errno == 0 {
		errno = v.root.Utimens(name, accessed, modified)
	}
	return v.done(wall.Write, name, "", errno)
}
