package sentry

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
)

const (
	// step is the most that gVisor maps for one fault. A large call that may not fit is made in parts of this size.
	step = 2 << 20
	// smallCall is a read or write too small to be worth charging.
	smallCall = 64 << 10
)

// chargeFaults puts the guard between the kernel and the workload's code. Call it before the kernel is made.
func (m *memoryGuard) chargeFaults(platformName string) error {
	inner, err := platform.Lookup(platformName)
	if err == nil {
		platform.Register(platformName, guardedConstructor{inner, m})
	}
	return err
}

type guardedConstructor struct {
	platform.Constructor
	guard *memoryGuard
}

func (c guardedConstructor) New(options platform.Options) (platform.Platform, error) {
	inner, err := c.Constructor.New(options)
	return &guardedPlatform{inner, c.guard}, err
}

type guardedPlatform struct {
	platform.Platform
	guard *memoryGuard
}

func (p *guardedPlatform) NewContext(ctx context.Context) platform.Context {
	return &guardedContext{p.Platform.NewContext(ctx), p.guard}
}

type guardedContext struct {
	platform.Context
	guard *memoryGuard
}

// Switch runs the workload's code until its next system call or fault. The task holds no lock here, so it can wait.
func (c *guardedContext) Switch(
	ctx context.Context, memory platform.MemoryManager, registers *arch.Context64, cpu int32,
) (*linux.SignalInfo, hostarch.AccessType, error) {
	if c.guard.wait() {
		return nil, hostarch.NoAccess, platform.ErrContextInterrupt
	}
	c.guard.endRest()
	info, fault, err := c.Context.Switch(ctx, memory, registers, cpu)
	if fault.Any() {
		c.guard.charge(step)
	}
	return info, fault, err
}

// chargeCalls wraps the system calls that take memory without a fault.
func (m *memoryGuard) chargeCalls(wrap func(string, func(kernel.SyscallFn) kernel.SyscallFn)) {
	for _, name := range []string{"brk", "mremap", "clone", "clone3", "fork"} {
		wrap(name, m.grows)
	}
	wrap("mmap", m.mmap)
	wrap("fallocate", m.fallocate)
	for _, name := range []string{"read", "pread64", "write", "pwrite64"} {
		wrap(name, m.transfer)
	}
	wrap("readv", m.readVector(unix.SYS_READ))
	wrap("preadv", m.readVector(unix.SYS_PREAD64))
}

func (m *memoryGuard) grows(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		m.charge(step)
		return next(t, number, args)
	}
}

// reserve sets memory aside for a call that no signal could stop midway, if there is room. The caller takes it off promised.
func (m *memoryGuard) reserve(bytes uint64) bool {
	if bytes > uint64(m.ceiling.Load()) {
		return false
	}
	if m.promised.Add(int64(bytes)) > m.room() {
		m.promised.Add(-int64(bytes))
		return false
	}
	m.charge(int64(bytes))
	return true
}

// mmap leaves the pages of a mapping that does not fit to be faulted in, as MAP_POPULATE is only a wish.
func (m *memoryGuard) mmap(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		switch length := args[1].Uint64(); {
		case length <= step || args[3].Value&linux.MAP_POPULATE == 0:
			m.charge(int64(min(length, step)))
		case m.reserve(length):
			defer m.promised.Add(-int64(length))
		default:
			args[3].Value &^= linux.MAP_POPULATE
		}
		return next(t, number, args)
	}
}

func (m *memoryGuard) fallocate(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		file := t.GetFile(args[0].Int())
		if file == nil {
			return next(t, number, args)
		}
		defer file.DecRef(t)
		if args[1].Uint()&^linux.FALLOC_FL_KEEP_SIZE == 0 && file.Mount().Filesystem().FilesystemType().Name() == tmpfs.Name {
			stat, err := file.Stat(t, vfs.StatOptions{Mask: linux.STATX_BLOCKS})
			if more := args[3].Int64() - int64(stat.Blocks)*512; err == nil && more > 0 {
				if !m.reserve(uint64(more)) {
					return 0, nil, linuxerr.ENOSPC
				}
				defer m.promised.Add(-more)
			}
		}
		return next(t, number, args)
	}
}

// transfer wraps a read, which fills its buffer's pages, or a write, which may fill a file in memory.
func (m *memoryGuard) transfer(next kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		switch count := args[2].Uint64(); {
		case count < smallCall || int64(count) < 0:
			return next(t, number, args)
		case count <= step:
			m.charge(int64(count))
			return next(t, number, args)
		}
		return m.transferLarge(next, t, number, args)
	}
}

func (m *memoryGuard) transferLarge(
	next kernel.SyscallFn, t *kernel.Task, number uintptr, args arch.SyscallArguments,
) (done uintptr, _ *kernel.SyscallControl, _ error) {
	count := min(args[2].Value, uintptr(linux.MAX_RW_COUNT))
	if m.reserve(uint64(count)) {
		defer m.promised.Add(-int64(count))
		return next(t, number, args)
	}
	for done < count {
		for m.charge(step); !t.Killed() && m.wait(); {
		}
		if t.Killed() {
			break
		}
		part := args
		part[1].Value, part[2].Value, part[3].Value = args[1].Value+done, min(count-done, step), args[3].Value+done
		n, control, err := next(t, number, part)
		if err != nil && done == 0 {
			return n, control, err
		} else if err != nil {
			break
		}
		isRead := number == unix.SYS_READ || number == unix.SYS_PREAD64
		if done += n; n < part[2].Value || isRead && done == n && mayBlock(t, args[0].Int()) {
			break
		}
	}
	return done, nil, nil
}

// readVector makes a vectored read that may not fit as one plain read for each buffer. musl's fread is such a read.
func (m *memoryGuard) readVector(plain uintptr) func(kernel.SyscallFn) kernel.SyscallFn {
	return func(next kernel.SyscallFn) kernel.SyscallFn {
		return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (done uintptr, _ *kernel.SyscallControl, _ error) {
			vector, err := t.IovecsIOSequence(args[1].Pointer(), int(args[2].Int()), usermem.IOOpts{})
			if err != nil || vector.NumBytes() <= step {
				return next(t, number, args)
			}
			if m.reserve(uint64(vector.NumBytes())) {
				defer m.promised.Add(-vector.NumBytes())
				return next(t, number, args)
			}
			for rest := vector.Addrs; !rest.IsEmpty() && !t.Killed(); rest = rest.Tail() {
				part := args
				part[1].Value, part[2].Value, part[3].Value = uintptr(rest.Head().Start), uintptr(rest.Head().Length()), args[3].Value+done
				n, control, err := t.SyscallTable().Lookup(plain)(t, plain, part)
				if err != nil && done == 0 {
					return n, control, err
				}
				if done += n; err != nil || n < part[2].Value || done > 0 && mayBlock(t, args[0].Int()) {
					break
				}
			}
			return done, nil, nil
		}
	}
}

// mayBlock is true of a pipe or a socket, whose reader must get what is there without waiting for more.
func mayBlock(t *kernel.Task, fd int32) bool {
	file := t.GetFile(fd)
	if file == nil {
		return true
	}
	defer file.DecRef(t)
	stat, err := file.Stat(t, vfs.StatOptions{Mask: linux.STATX_TYPE})
	kind := stat.Mode & linux.S_IFMT
	return err != nil || kind != linux.S_IFREG && kind != linux.S_IFCHR
}
