// Package jail is the outer wall of every sandbox: a process in new user,
// mount, PID, IPC, UTS, cgroup and network namespaces, on a root built from
// nothing. This is the host's half; package jailed is the other.
package jail

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

const namespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC |
	unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWNET

// setUpCapabilities apply in the jail's own user namespace, until jailed.Jail.Keep.
var setUpCapabilities = []uintptr{
	unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_SETPCAP, unix.CAP_SYS_PTRACE,
	unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER, unix.CAP_CHOWN,
}

// Process is a jail, seen from the host. It is process 1 of its namespace, so
// when it ends, everything in it does.
type Process struct {
	*setup.Channel
	Owner   *Identity
	Options isolation.Options
	// Parcel collects the descriptors that Configure sends.
	Parcel setup.Parcel

	program helper.File
	process *os.Process
	done    chan struct{}
	state   *os.ProcessState // set before done closes
	stderr  []byte           // likewise
}

// Start runs a helper in a new jail.
func Start(role helper.Program, owner *Identity, options isolation.Options) (_ *Process, err error) {
	program, err := role.Open(options.State)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			program.Close()
		}
	}()
	ours, theirs, err := setup.SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	errorsOut, errorsIn, err := os.Pipe()
	if err != nil {
		ours.Close()
		return nil, err
	}
	defer errorsIn.Close()
	ResizePipe(errorsOut, SmallPipe)

	p := &Process{Channel: setup.NewChannel(ours), Owner: owner, Options: options, program: program, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel kills the jail when the thread that forked it ends, so that
		// thread is kept until the jail is gone. It is not reused, since it may
		// carry a label.
		runtime.LockOSThread()
		defer errorsOut.Close()
		err := p.fork(role, options, theirs, errorsIn)
		started <- err
		if err != nil {
			return
		}
		p.stderr, _ = io.ReadAll(io.LimitReader(errorsOut, 4<<10))
		_, _ = io.Copy(io.Discard, errorsOut)
		p.state, _ = p.process.Wait()
		close(p.done)
	}()
	if err := <-started; err != nil {
		ours.Close()
		return nil, err
	}
	return p, nil
}

func (p *Process) fork(role helper.Program, options isolation.Options, channel, stderr *os.File) error {
	if err := labelNextExec(options); err != nil {
		return err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	files := make([]*os.File, setup.ProgramFD+1)
	files[0], files[1], files[2], files[setup.ChannelFD], files[setup.ProgramFD] = null, null, stderr, channel, p.program.File

	uid, gid := rootfs.UID, rootfs.GID
	if options.RootOwned || p.Owner.Nested {
		uid, gid = 0, 0 // only a number: the host sees the same owner, and Keep leaves it no more rights
	}
	attr := p.Owner.attributes(uid, gid)
	attr.Cloneflags = namespaces
	if p.Owner.Nested {
		attr.Cloneflags &^= unix.CLONE_NEWNET
	}
	if fault.Off("ipc-namespace") {
		attr.Cloneflags &^= unix.CLONE_NEWIPC
	}
	attr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid), NoSetGroups: !attr.GidMappingsEnableSetgroups}
	attr.AmbientCaps = setUpCapabilities
	attr.Setsid = true // away from the caller's terminal and its signals
	attr.Pdeathsig = syscall.SIGKILL
	// These are for a build with cgo. With more arenas, the C library would open files, which a jail's filter
	// refuses. And gVisor's stub processes unmap all that they inherit, so Linux must not expect rseq's page.
	env := append(fault.Environ(), "MALLOC_ARENA_MAX=1", "GLIBC_TUNABLES=glibc.pthread.rseq=0")
	process := &os.ProcAttr{Dir: "/", Env: env, Files: files, Sys: attr}
	p.process, err = os.StartProcess(rawfs.ProcPath(setup.ProgramFD), []string{string(role)}, process)
	if err != nil {
		return explainStart(err, p.Owner, p.program)
	}
	return nil
}

// PID is the jail's process id on the host.
func (p *Process) PID() int { return p.process.Pid }

// Done is closed when no process of the jail is left.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill ends the jail, without waiting.
func (p *Process) Kill() {
	_ = p.process.Kill() // fails only if it has ended
}

// Destroy ends the jail and waits until it is gone.
func (p *Process) Destroy() {
	p.Kill()
	<-p.done
	p.Close()
	p.Parcel.Close()
	p.program.Close()
}

// Cause ends the jail and says why it had stopped working.
func (p *Process) Cause() error {
	p.Kill()
	<-p.done
	text := strings.TrimSpace(string(p.stderr))
	if denied, ok := strings.CutPrefix(text, setup.NoPrivilege); ok {
		return explainRestriction(errors.New(denied))
	}
	if lacking, ok := strings.CutPrefix(text, setup.Unsupported); ok {
		return errclass.Unsupported("%s", lacking)
	}
	if text != "" {
		return errors.New(text)
	}
	return fmt.Errorf("the sandbox's process ended: %v", p.state)
}

// Configure sends a jail its settings.
func Configure[T any](p *Process, settings *T) error {
	defer p.Parcel.Close()
	if setup.Write(p.Channel, settings, &p.Parcel) != nil {
		return p.Cause()
	}
	return nil
}
