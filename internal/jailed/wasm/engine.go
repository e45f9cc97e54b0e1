package wasm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// engine is wazero with WASI, and nothing else for a module to import. Its code
// has no checks for being stopped, which would slow every loop: the host kills the jail.
type engine struct {
	runtime    wazero.Runtime
	codeFolder *codeFolder
	workers    int
}

func newEngine(codeFolder *codeFolder, limits wall.Limits) (*engine, error) {
	cache, err := wazero.NewCompilationCacheWithDir(codeFolderPath)
	if err != nil {
		return nil, err
	}
	e := &engine{codeFolder: codeFolder, workers: min(limits.CPUs, maxWorkers)}
	e.runtime = wazero.NewRuntimeWithConfig(context.Background(), wazero.NewRuntimeConfig().WithCompilationCache(cache).WithDebugInfoEnabled(false))
	_, err = wasi_snapshot_preview1.Instantiate(context.Background(), e.runtime)
	return e, err
}

// compile turns a module into native code, by way of the host's cache.
func (e *engine) compile(binary []byte, jail *jailed.Jail, host io.WriteCloser) (wazero.CompiledModule, error) {
	defer host.Close()
	// This must come before the module is parsed, while the jail still tells the truth.
	name := sha256.Sum256(binary)
	if _, err := host.Write(name[:]); err != nil {
		return nil, err
	}
	_, entries, err := jail.Recv()
	if err != nil {
		return nil, err
	}
	for _, fd := range entries {
		entry := os.NewFile(uintptr(fd), "entry")
		if e.codeFolder.place(entry) != nil {
			e.codeFolder.discard()
		}
		entry.Close()
	}
	compiled, err := e.translate(binary)
	if err != nil && e.codeFolder.discard() {
		compiled, err = e.translate(binary) // the entry may have been damaged
	}
	if err != nil {
		return nil, err
	}
	if start := compiled.ExportedFunctions()["_start"]; start == nil {
		return nil, errors.New("it exports no _start function")
	}
	_ = e.codeFolder.send(host) // the host hangs up on what it will not keep
	return compiled, nil
}

func (e *engine) translate(binary []byte) (_ wazero.CompiledModule, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the compiler failed: %v", cause)
		}
	}()
	return e.runtime.CompileModule(experimental.WithCompilationWorkers(context.Background(), e.workers), binary)
}
