package wasm

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const (
	maxModule = 128 << 20
	// header starts a core module. A component has another version.
	header = "\x00asm\x01\x00\x00\x00"
	// statusTrapped is that of a program that aborts.
	statusTrapped = 128 + int(unix.SIGABRT)
	howToBuild    = "build it as a command for WASI preview 1 (wasip1)"
)

// loadModule reads the file that a command names, as the module itself could.
func (v *view) loadModule(cmd *control.Command) ([]byte, *control.Refusal) {
	refuse := func(status int, format string, args ...any) ([]byte, *control.Refusal) {
		return nil, &control.Refusal{Status: status, Reason: fmt.Sprintf("%.500s: %s", cmd.Args[0], fmt.Sprintf(format, args...))}
	}
	if info, err := os.Stat(cmd.Dir); err != nil || !info.IsDir() {
		return refuse(control.StatusFailed, "the working folder %s does not exist in the sandbox", cmd.Dir)
	}
	name := cmd.Args[0]
	if !path.IsAbs(name) {
		name = path.Join(cmd.Dir, name)
	}
	name, errno := v.find(name, wall.UseRead, true)
	info, err := os.Stat(name)
	switch sh := v.shareOf(name); {
	case errno == wasi.EACCES:
		return refuse(control.StatusNotExecutable, "is hidden by workspace.hide; list it in workspace.show")
	case errno != 0 || err != nil:
		return refuse(control.StatusNotFound, "no such module in the sandbox; name a .wasm file in the workspace, or share one with --ro")
	case !info.Mode().IsRegular():
		return refuse(control.StatusNotExecutable, "is not a plain file; name a .wasm file")
	case info.Size() > maxModule:
		return refuse(control.StatusNotExecutable, "is over the %d MiB that a module may have; strip it, or use `isolation: gvisor`", maxModule>>20)
	case v.noExec && sh != nil && sh.Private:
		return refuse(control.StatusNotExecutable, "filesystem.noexec forbids running what is in the home; put it in the workspace")
	}
	binary, err := os.ReadFile(name)
	switch {
	case err != nil:
		return refuse(control.StatusNotExecutable, "cannot be read: %v; make it readable", errors.Unwrap(err))
	case !bytes.HasPrefix(binary, []byte(header[:4])):
		return refuse(control.StatusNotExecutable, "is not a WebAssembly module; %s, or use `isolation: gvisor`", howToBuild)
	case !bytes.HasPrefix(binary, []byte(header)):
		return refuse(control.StatusNotExecutable, "is a WebAssembly component, or of an unknown version; %s", howToBuild)
	}
	v.exe = name
	v.report(wall.Observation{Action: wall.Exec, Path: name, Args: cmd.Args, Known: true})
	return binary, nil
}

// module is the one command of a jail.
type module struct {
	*control.Command
	streams [3]*os.File
	files   *view
	limits  wall.Limits
}

// say explains an ending. wazero's text contains names that the module chose.
func (m *module) say(format string, cause error) {
	fmt.Fprintln(m.streams[2], "glassroom:", plain.Text(fmt.Sprintf("%.500s: "+format, m.Args[0], cause)))
}

func (m *module) cannotRun(cause error) int {
	m.say("cannot be run: %.1000v; "+howToBuild, cause)
	return control.StatusNotExecutable
}

// run returns the module's exit status.
func (m *module) run(runtime wazero.Runtime, compiled wazero.CompiledModule) (status int) {
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().WithArgs(m.Args...).
		WithStdin(m.streams[0]).WithStdout(m.streams[1]).WithStderr(m.streams[2]).
		WithFSConfig(wazero.NewFSConfig().(sysfs.FSConfig).WithSysFSMount(m.files, "/")).
		// wazero's defaults are a stopped clock and fixed random bytes.
		WithSysWalltime().WithSysNanotime().WithSysNanosleep().WithRandSource(rand.Reader)
	for _, pair := range m.Env {
		name, value, _ := strings.Cut(pair, "=")
		config = config.WithEnv(name, value)
	}
	memory := &memory{limit: uint64(m.limits.Memory), full: func() {
		m.files.report(wall.Observation{Action: wall.Quota, Path: "memory"})
	}}
	defer func() {
		// wazero expects a module's first pages to be granted.
		if memory.refusedAtStart && recover() != nil {
			m.say("%v", errors.New("it starts with more memory than it can have; raise limits.memory"))
			status = 128 + int(unix.SIGKILL)
		}
	}()
	ctx := experimental.WithMemoryAllocator(context.Background(), memory)
	instance, err := runtime.InstantiateModule(ctx, compiled, config)
	if err == nil {
		_, err = instance.ExportedFunction("_start").Call(ctx)
	}
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		return int(exit.ExitCode() & 0xff)
	} else if err == nil {
		return 0
	} else if instance == nil {
		return m.cannotRun(err)
	}
	m.say("trapped: %.4000v", err)
	return statusTrapped
}
