package wasm

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

func init() { jail.Play(role, inside) }

const (
	// maxWorkers bounds the threads that compile.
	maxWorkers = 4
	// maxThreads is several times what the runtime needs.
	maxThreads = 32
)

// inside builds the sandbox around itself and runs one module in it.
func inside(cell *jail.Cell) error {
	s, err := jail.Receive[settings](cell)
	if err != nil {
		return err
	}
	workshop, err := buildRoot(cell, s)
	if err != nil {
		return err
	}
	if err := cell.SendOverlays(s.Shares); err != nil {
		return err
	}
	if err := confine(cell, s); err != nil {
		return err
	}
	if err := cell.Tell(0); err != nil {
		return err
	}
	engine, err := newEngine(workshop, s.Limits)
	if err != nil {
		return err
	}

	files := newView(s, os.NewFile(uintptr(cell.FD(s.Reports)), "reports"))
	if s.Questions != 0 {
		files.questions = os.NewFile(uintptr(cell.FD(s.Questions)), "questions")
	}

	_, streams, err := cell.Hear()
	if err != nil {
		return err
	}
	cmd, err := jail.Receive[control.Command](cell)
	if err != nil {
		return err
	}
	binary, refusal := files.loadModule(cmd)
	if refusal != nil {
		fmt.Fprintln(os.Stderr, refusal.Reason)
		return conclude(cell, refusal.Status)
	}
	if err := cell.Tell(0); err != nil {
		return err
	}
	module := &module{Command: cmd, files: files, limits: s.Limits}
	for i, fd := range streams {
		module.streams[i] = os.NewFile(uintptr(fd), "stream")
	}
	compiled, err := engine.compile(binary, cell, os.NewFile(uintptr(cell.FD(s.Code)), "code"))
	if err != nil {
		return conclude(cell, module.cannotRun(err))
	}
	// A host folder has no quota, but no one file can outgrow it.
	if err := errors.Join(workshop.close(), jail.Lower(unix.RLIMIT_FSIZE, max(s.Limits.Disk, s.Limits.Scratch))); err != nil {
		return err
	}
	return conclude(cell, module.run(engine.runtime, compiled))
}

// conclude gives the host a status, and waits to be killed: a jail that ends by
// itself counts as broken.
func conclude(cell *jail.Cell, status int) error {
	if err := cell.Tell(byte(status)); err != nil {
		return err
	}
	_, err := cell.HearWord()
	return err
}

// confine gives up all that running a module does not need, before any is read.
func confine(cell *jail.Cell, s *settings) error {
	unix.Umask(0o022)
	runtime.GOMAXPROCS(min(s.Limits.CPUs, maxWorkers))
	// Compiling makes much garbage, and collecting it is put off while there is room.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(s.Limits.Memory / 2)
	err := errors.Join(
		jail.Lower(unix.RLIMIT_CORE, 0), jail.Lower(unix.RLIMIT_NPROC, maxThreads),
		jail.Lower(unix.RLIMIT_FSIZE, max(s.Limits.Disk, s.Limits.Scratch, workshopSize)))
	if err != nil {
		return err
	}
	if err := cell.Keep(); err != nil {
		return err
	}
	return installFilter()
}
