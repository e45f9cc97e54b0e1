// Package wasm runs one WASI module with wazero. It runs in the module's jail, and is
// trusted until the module breaks it.
package wasm

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// Main is the program of a module's jail.
func Main() { jailed.Run(inside) }

const (
	// maxWorkers bounds the threads that compile.
	maxWorkers = 4
	// maxThreads is several times what the runtime needs.
	maxThreads = 32
)

// inside builds the sandbox around itself and runs one module in it.
func inside(jail *jailed.Jail) error {
	s, err := jailed.Receive[setup.Wasm](jail)
	if err != nil {
		return err
	}
	codeFolder, err := buildRoot(jail, s)
	if err != nil {
		return err
	}
	if err := jail.SendOverlays(s.Shares); err != nil {
		return err
	}
	if err := confine(jail, s); err != nil {
		return err
	}
	if err := jail.Send(0); err != nil {
		return err
	}
	engine, err := newEngine(codeFolder, s.Limits)
	if err != nil {
		return err
	}

	files := newView(s, os.NewFile(uintptr(jail.FD(s.Reports)), "reports"))
	if s.Questions != 0 {
		files.questions = os.NewFile(uintptr(jail.FD(s.Questions)), "questions")
	}

	_, streams, err := jail.Recv()
	if err != nil {
		return err
	}
	cmd, err := jailed.Receive[control.Command](jail)
	if err != nil {
		return err
	}
	binary, refusal := files.loadModule(cmd)
	if refusal != nil {
		fmt.Fprintln(os.Stderr, refusal.Reason)
		return reportStatus(jail, refusal.Status)
	}
	if err := jail.Send(0); err != nil {
		return err
	}
	module := &module{Command: cmd, files: files, limits: s.Limits}
	for i, fd := range streams {
		module.streams[i] = os.NewFile(uintptr(fd), "stream")
	}
	compiled, err := engine.compile(binary, jail, os.NewFile(uintptr(jail.FD(s.Code)), "code"))
	if err != nil {
		return reportStatus(jail, module.cannotRun(err))
	}
	// A host folder has no quota, but no one file can outgrow it.
	if err := errors.Join(codeFolder.close(), jailed.Lower(unix.RLIMIT_FSIZE, max(s.Limits.Disk, s.Limits.Scratch))); err != nil {
		return err
	}
	return reportStatus(jail, module.run(engine.runtime, compiled))
}

// reportStatus gives the host a status, and waits to be killed: a jail that ends by
// itself counts as broken.
func reportStatus(jail *jailed.Jail, status int) error {
	if err := jail.Send(byte(status)); err != nil {
		return err
	}
	_, err := jail.RecvByte()
	return err
}

// confine gives up all that running a module does not need, before any is read.
func confine(jail *jailed.Jail, s *setup.Wasm) error {
	unix.Umask(0o022)
	runtime.GOMAXPROCS(min(s.Limits.CPUs, maxWorkers))
	// Compiling makes much garbage, and collecting it is put off while there is room.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(s.Limits.Memory / 2)
	err := errors.Join(
		jailed.Lower(unix.RLIMIT_CORE, 0), jailed.Lower(unix.RLIMIT_NPROC, maxThreads),
		jailed.Lower(unix.RLIMIT_FSIZE, max(s.Limits.Disk, s.Limits.Scratch, codeFolderSize)))
	if err != nil {
		return err
	}
	if err := jail.Keep(); err != nil {
		return err
	}
	return installFilter()
}
