package sentry

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/overlay"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/seccheck"
	pb "gvisor.dev/gvisor/pkg/sentry/seccheck/points/points_go_proto"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// processSink hears of each exec once the kernel has the file open, so its
// verdict is on the very file that would run.
type processSink struct {
	seccheck.SinkDefaults
	w *watcher
}

func watchProcesses(w *watcher) {
	var exec, exit seccheck.FieldSet
	exec.Local.Add(seccheck.FieldSentryExecveBinaryInfo)
	exit.Context.Add(seccheck.FieldCtxtThreadGroupID)
	seccheck.Global.AppendSink(&processSink{w: w}, []seccheck.PointReq{
		{Pt: seccheck.PointExecve, Fields: exec},
		{Pt: seccheck.PointExitNotifyParent, Fields: exit},
	})
}

func (*processSink) Name() string { return string(helper.Kernel) }

func (p *processSink) Execve(ctx context.Context, _ seccheck.FieldSet, info *pb.ExecveInfo) error {
	t := kernel.TaskFromContext(ctx)
	if p.w.startsDaemon(t, info) {
		return nil
	}
	info.BinaryPath = executed(t, info)
	o := wall.Observation{Action: wall.Exec, Path: info.BinaryPath, Args: wall.CutArgs(info.Argv), Known: true}
	if refused, ok := p.refusal(t, info); ok {
		o.Path, o.Refused, o.Errno = refused, true, unix.EACCES
		p.w.report(t, o)
		return linuxerr.EACCES
	}
	if p.w.hasOwnMounts(t) {
		o.Path, _ = p.w.locate(t, o.Path, true)
	}
	p.w.report(t, o)
	return nil
}

// executed names the file of an exec, which the kernel calls /dev/fd/N if it was
// given as a descriptor.
func executed(t *kernel.Task, info *pb.ExecveInfo) string {
	number, given := strings.CutPrefix(info.BinaryPath, "/dev/fd/")
	fd, err := strconv.ParseInt(number, 10, 32)
	if !given || err != nil {
		return info.BinaryPath
	}
	file := t.GetFile(int32(fd))
	if file == nil {
		return info.BinaryPath
	}
	defer file.DecRef(t)
	// Another thread may have put another file there since.
	if stat, err := file.Stat(t, identifying); err != nil || !isBinary(&stat, info) {
		return info.BinaryPath
	}
	return file.MappedName(t)
}

var identifying = vfs.StatOptions{Mask: linux.STATX_INO | linux.STATX_CTIME}

// isBinary reports whether a file is the one that an exec has open. Nobody can
// give a new file an old one's change time.
func isBinary(stat *linux.Statx, info *pb.ExecveInfo) bool {
	return stat.Ino == info.BinaryIno && stat.Ctime.Sec == info.BinaryCtime.GetSec() && int64(stat.Ctime.Nsec) == info.BinaryCtime.GetNsec()
}

func (p *processSink) ExitNotifyParent(_ context.Context, _ seccheck.FieldSet, info *pb.ExitNotifyParentInfo) error {
	status := linux.WaitStatus(info.ExitStatus)
	o := wall.Observation{Action: wall.Exit, PID: int(info.ContextData.ThreadGroupId), Known: true}
	if status.Signaled() {
		o.Status = 128 + int(status.TerminationSignal())
	} else {
		o.Status = int(status.ExitStatus())
	}
	p.w.reports.Report(o)
	return nil
}

// refusal names the file that keeps an exec from going ahead: the program, or
// for a script one of its interpreters, which the event does not name.
func (p *processSink) refusal(t *kernel.Task, info *pb.ExecveInfo) (string, bool) {
	commands := &p.w.Commands
	if !commands.Permits(info.BinaryPath) {
		return info.BinaryPath, true
	}
	if !commands.Restricted {
		return "", false // a denied interpreter is masked, so the exec has failed already
	}
	name := info.BinaryPath
	const mostInterpreters = 6
	for depth := range mostInterpreters {
		found, ok := examine(t, name)
		if !ok || !commands.Permits(found.path) {
			return name, true
		}
		// A folder above a read-only mount can be renamed and made afresh.
		if depth == 0 && !isBinary(&found.stat, info) {
			return name, true
		}
		if name, ok = wall.Interpreter(found.head); !ok {
			return "", false
		}
	}
	return info.BinaryPath, true
}

type program struct {
	path string
	stat linux.Statx
	head []byte
}

// examine reads the start of a file, provided that the workload cannot have written it.
func examine(t *kernel.Task, name string) (program, bool) {
	root, cwd := t.FSContext().RootDirectory(), t.FSContext().WorkingDirectory()
	defer root.DecRef(t)
	defer cwd.DecRef(t)
	where := &vfs.PathOperation{Root: root, Start: cwd, Path: fspath.Parse(name), FollowFinalSymlink: true}
	if where.Path.Absolute {
		where.Start = root
	}
	file, err := t.Kernel().VFS().OpenAt(t, t.Credentials(), where, &vfs.OpenOptions{Flags: linux.O_RDONLY | linux.O_NONBLOCK, FileExec: true})
	if err != nil {
		return program{}, false
	}
	defer file.DecRef(t)
	if !file.Mount().ReadOnly() && (!overlay.IsOnLower(file.Dentry()) || overlay.IsCopiedUp(file.Dentry())) {
		return program{}, false
	}
	found := program{path: file.MappedName(t), head: make([]byte, wall.ScriptHead)}
	if found.stat, err = file.Stat(t, identifying); err != nil {
		return program{}, false
	}
	n, _ := file.PRead(t, usermem.BytesIOSequence(found.head), 0, vfs.ReadOptions{})
	found.head = found.head[:n]
	return found, n > 0
}

// masked records the exec of a denied file. Its mask would fail the call before
// the sink heard of it.
func (w *watcher) masked(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		name, _ := spelling(t, args, syscalls.PathArg{Folder: syscalls.None})
		if name, _ = resolve(t, name, true); !slices.Contains(w.Commands.Denied, name) {
			return next(t, number, args)
		}
		argv, _ := t.CopyInVector(args[1].Pointer(), wall.MaxArgBytes, wall.MaxArgBytes) // as much as there is
		w.report(t, wall.Observation{Action: wall.Exec, Path: name, Args: argv, Refused: true, Known: true, Errno: unix.EACCES})
		return 0, nil, linuxerr.EACCES
	}
}
