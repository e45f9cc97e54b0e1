package container

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
)

// watcher answers the system calls that the filter sends out of the sandbox.
type watcher struct {
	listener listener
	init     thread
	initExe  string
	root     int // the sandbox's root folder
	// ownMounts are the file systems made for this sandbox, in which the host has no sockets.
	ownMounts  []string
	commands   *wall.Commands
	daemon     bool
	denied     []uintptr
	files      map[uintptr]*syscalls.FileCall
	watchReads bool
	// overlays is nil in a nested container, and naming is then empty.
	overlays *overlay.Set
	naming   map[uintptr][]syscalls.Named
	// following is held to use overlays.
	following sync.Mutex
	sockets   *socketBroker
	observe   func(wall.Observation)
	busy      sync.WaitGroup

	// Touched only by serve.
	known     map[thread]identity
	forgotten time.Time
	// paths are those of the call in hand that have been read.
	paths map[syscalls.PathArg]string
}

type identity struct {
	pid int
	exe string
}

func startWatcher(
	g *jail.Group, spec *wall.Spec, overlays *overlay.Set, listenerFD, diagnostics int, observe func(wall.Observation),
) (*watcher, error) {
	p := g.Jails[0]
	w := &watcher{
		listener: listener(listenerFD), init: thread(p.PID()), commands: &spec.Commands, daemon: spec.Daemon, observe: observe,
		denied: syscalls.Numbers(spec.DeniedSyscalls...), files: map[uintptr]*syscalls.FileCall{}, known: map[thread]identity{},
		watchReads: spec.WatchReads, overlays: overlays, naming: map[uintptr][]syscalls.Named{}, paths: map[syscalls.PathArg]string{},
	}
	var err error
	if w.root, err = unix.Open(w.init.proc("root"), unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		unix.Close(listenerFD)
		unix.Close(diagnostics)
		return nil, fmt.Errorf("watching the sandbox: %w", err)
	}
	w.initExe = w.init.link("exe")
	w.ownMounts = spec.Scratch()
	for _, share := range spec.Shares {
		if share.Mode == wall.CopyOnWrite {
			w.ownMounts = append(w.ownMounts, share.Target)
		}
	}
	w.sockets = newSocketBroker(w, p.Owner, diagnostics)
	for i, call := range syscalls.FileCalls {
		if number, ok := syscalls.Number(call.Name); ok {
			w.files[number] = &syscalls.FileCalls[i]
		}
	}
	for name, paths := range syscalls.NamingCalls() {
		if number, ok := syscalls.Number(name); ok && overlays != nil {
			w.naming[number] = paths
		}
	}
	w.listener.wakeInPlace()
	w.busy.Go(func() {
		if err := w.serve(); err != nil {
			g.Fail(fmt.Errorf("watching the sandbox's system calls: %w", err))
		}
	})
	return w, nil
}

// stop is for when the jail is gone.
func (w *watcher) stop() {
	w.sockets.interrupt()
	w.busy.Wait()
	for _, fd := range []int{int(w.listener), w.root, w.sockets.diagnostics} {
		unix.Close(fd)
	}
}

func (w *watcher) serve() error {
	for {
		c, err := w.listener.next()
		if c == nil {
			return err
		}
		t, number := thread(c.thread), uintptr(c.number)
		if slices.Contains(w.denied, number) && !w.isInit(t) {
			w.refuse(c, wall.Observation{Action: wall.Syscall})
			continue
		}
		clear(w.paths)
		if w.overlays != nil && !w.overlays.IsEmpty() {
			if goOn, err := w.follow(c); err != nil {
				return err
			} else if !goOn {
				continue
			}
		}
		switch {
		case w.files[number] != nil:
			w.file(c, w.files[number])
		case number == unix.SYS_EXECVE:
			err = w.exec(c, syscalls.PathArg{Folder: syscalls.None, Name: 0}, c.args[1])
		case number == unix.SYS_EXECVEAT:
			err = w.exec(c, syscalls.PathArg{Folder: 0, Name: 1}, c.args[2])
		case number == unix.SYS_CONNECT:
			w.sockets.connect(c, w.identify(t))
		case number == unix.SYS_MMAP:
			w.mapCode(c)
		case w.naming[number] != nil:
			w.listener.proceed(c)
		case slices.Contains(w.denied, number):
			// The policy's list binds the workload, not the guest init that serves it.
			w.listener.proceed(c)
		default:
			w.refuse(c, wall.Observation{Action: wall.Syscall})
		}
		if err != nil {
			return err
		}
	}
}

func (w *watcher) isInit(t thread) bool {
	return unix.Access(w.init.proc("task/"+strconv.Itoa(int(t))), unix.F_OK) == nil
}

// identify says which process a thread belongs to. Ids are reused, so nothing
// is remembered for long.
func (w *watcher) identify(t thread) identity {
	if now := time.Now(); now.Sub(w.forgotten) > time.Second {
		clear(w.known)
		w.forgotten = now
	}
	who, ok := w.known[t]
	if !ok {
		_, who.pid = t.ids()
		if who.exe = t.link("exe"); who.exe == w.initExe {
			who.exe = "" // a command that the guest init is starting
		}
		w.known[t] = who
	}
	return who
}

func (w *watcher) report(who identity, o wall.Observation) {
	o.PID, o.Exe, o.Count = who.pid, who.exe, 1
	w.observe(o)
}

func (w *watcher) refuse(c *call, o wall.Observation) {
	o.Refused, o.Known, o.Errno = true, true, unix.EACCES
	if o.Action == wall.Syscall {
		var named bool
		o.Errno = unix.EPERM
		if o.Path, named = syscalls.Name(uintptr(c.number)); !named {
			o.Errno = unix.ENOSYS // newer than we are, so its caller can do without
		}
	}
	w.report(w.identify(thread(c.thread)), o)
	w.listener.finish(c, o.Errno)
}

// fail ends a call that the overlays' follower has turned down, which gives EACCES for a file that is withheld.
func (w *watcher) fail(c *call, name string, errno unix.Errno) {
	if file := w.files[uintptr(c.number)]; file != nil {
		o := wall.Observation{Action: file.ActionOf(&c.args), Path: path.Clean(name), Known: true, Errno: errno}
		o.Refused = errno == unix.EACCES
		w.report(w.identify(thread(c.thread)), o)
	}
	w.listener.finish(c, errno)
}

// path reads a path of the call in hand, once.
func (w *watcher) path(c *call, where syscalls.PathArg) (string, bool) {
	name, ok := w.paths[where]
	if ok {
		return name, true
	}
	if name, ok = thread(c.thread).path(&c.args, where); ok {
		w.paths[where] = name
	}
	return name, ok
}

func (w *watcher) file(c *call, file *syscalls.FileCall) {
	o := wall.Observation{Action: file.ActionOf(&c.args)}
	if o.Action == wall.Read && !w.watchReads {
		w.listener.proceed(c) // it waited only for the overlays
		return
	}
	who := w.identify(thread(c.thread))
	name, ok := w.path(c, file.Path)
	if ok && o.Action == wall.Rename {
		o.To, ok = w.path(c, file.To)
		o.To = path.Clean(o.To)
	}
	if ok = ok && who.pid != 1; ok {
		o.Path, o.Errno = path.Clean(name), w.foresee(name, file, o.Action)
	}
	w.listener.proceed(c)
	if ok {
		w.report(who, o)
	}
}

// foresee returns the error that a call is bound for because a file is missing,
// or is there already. That tells a search from a read.
func (w *watcher) foresee(name string, file *syscalls.FileCall, action wall.Action) unix.Errno {
	makesFolder := strings.HasPrefix(file.Name, "mkdir")
	if action == wall.Write && !makesFolder || strings.HasPrefix(name, "/proc/") {
		return 0
	}
	fd, err := w.open(name)
	if err == nil {
		unix.Close(fd)
	}
	switch {
	case makesFolder && err == nil:
		return unix.EEXIST
	case !makesFolder && os.IsNotExist(err):
		return unix.ENOENT
	}
	return 0
}

// exec records a program that is about to run. A refusal here gives the record
// its verdict; Landlock and the masks apply even if the path changes under us.
func (w *watcher) exec(c *call, where syscalls.PathArg, argv uint64) error {
	t := thread(c.thread)
	defer delete(w.known, t) // its executable is about to change
	name, ok := t.path(&c.args, where)
	if !ok || w.startsDaemon(t, name, argv) {
		w.listener.proceed(c)
		return nil
	}
	name = t.own(name)
	resolved, head, err := w.inspect(name)
	if os.IsNotExist(err) && !isUnnamed(name) {
		w.listener.proceed(c) // one step of a search along PATH
		return nil
	} else if err != nil {
		resolved = name
	}
	o := wall.Observation{Action: wall.Exec, Path: resolved, Args: t.texts(argv)}
	if interpreter, ok := wall.Interpreter(head); ok && w.commands.Permits(resolved) {
		if interpreter, _, err := w.inspect(t.absolute(unix.AT_FDCWD, interpreter)); err == nil && !w.commands.Permits(interpreter) {
			o.Path = interpreter
		}
	}
	if !w.commands.Permits(o.Path) {
		w.refuse(c, o)
		return nil
	}
	if w.overlays != nil {
		absolute := func(name string) string { return t.absolute(unix.AT_FDCWD, name) }
		w.following.Lock()
		err := w.overlays.BeforeArguments(o.Args, absolute)
		w.following.Unlock()
		if err != nil {
			return err
		}
	}
	who := w.identify(t)
	w.listener.proceed(c)
	w.report(who, o)
	return nil
}

// startsDaemon reports whether an exec is the guest init's, of its own executable,
// as the daemon. That is no command of the workload's.
func (w *watcher) startsDaemon(t thread, name string, argv uint64) bool {
	return w.daemon && name == ownExe && t.link("exe") == w.initExe && slices.Equal(t.texts(argv), []string{control.DaemonRole})
}

// isUnnamed recognises how /proc shows a memfd or a deleted file.
func isUnnamed(file string) bool {
	matched, _ := path.Match("* (deleted)", path.Base(file))
	return matched
}

// open finds a path as the sandbox would, without opening the file itself.
func (w *watcher) open(name string) (int, error) {
	return rawfs.Open(w.root, name, unix.O_PATH, rawfs.InRoot)
}

// inspect resolves a path and reads the start of the program there.
func (w *watcher) inspect(name string) (resolved string, head []byte, err error) {
	fd, err := w.open(name)
	if err != nil {
		return "", nil, err
	}
	defer unix.Close(fd)
	if resolved, err = os.Readlink(rawfs.ProcPath(fd)); err != nil {
		return "", nil, err
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Mode&0o111 == 0 {
		return resolved, nil, nil
	}
	if file, err := unix.Open(rawfs.ProcPath(fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		head = make([]byte, wall.ScriptHead)
		n, _ := unix.Read(file, head)
		head = head[:max(n, 0)]
		unix.Close(file)
	}
	return resolved, head, nil
}

// mapCode stops a dynamic loader that was run by itself. Landlock must let it
// be executed, but here the kernel, not the workload, says what is running.
func (w *watcher) mapCode(c *call) {
	t := thread(c.thread)
	if exe := t.link("exe"); !w.commands.Permits(exe) && !w.isInit(t) {
		w.refuse(c, wall.Observation{Action: wall.Exec, Path: exe})
		return
	}
	w.listener.proceed(c)
}

const ownExe = "/proc/self/exe"
