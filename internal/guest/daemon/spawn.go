package daemon

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
)

// spawn starts a command as who. Its output waits for tend.
func (d *daemon) spawn(who *account, request *startRequest) (*process, error) {
	config := request.Process
	if err := checkVariables(config.Envs); err != nil {
		return nil, fail(invalidArgument, "%v", err)
	}
	dir := who.resolve(config.Cwd)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		if config.Cwd != "" {
			return nil, fail(invalidArgument, "cwd '%s' does not exist, or is not a folder", dir)
		}
		dir = "/" // a user with no home
	}
	env := d.environment(who, merged(map[string]string{"PWD": dir}, config.Envs))
	program := findProgram(config.Cmd, dir, variablesOf(env)["PATH"])
	if program == "" {
		return nil, fail(invalidArgument, "%q: command not found in the sandbox", config.Cmd)
	}
	p := &process{Config: config, Tag: request.Tag, unlisted: request.unlisted, inputTurn: make(chan empty, 1), exit: make(chan unix.WaitStatus, 1)}
	attr := &syscall.ProcAttr{Dir: dir, Env: env, Sys: d.attributes(who)}
	ends, err := d.openStreams(p, who, request)
	if err == nil {
		attr.Sys.Setctty = p.terminal != nil
		for i := range 3 {
			attr.Files = append(attr.Files, uintptr(ends[min(i, len(ends)-1)]))
		}
		err = spawnFailure(program, who, dir, d.processes.fork(p, program, attr))
	}
	for _, end := range ends {
		unix.Close(end)
	}
	if err != nil {
		for _, f := range present(p.terminal, p.stdin, p.stdout, p.stderr) {
			f.Close()
		}
	}
	return p, err
}

// openStreams returns the command's ends, also on failure: a terminal, or three descriptors.
func (d *daemon) openStreams(p *process, who *account, request *startRequest) (ends []int, err error) {
	// Programs reopen their streams, as /dev/stderr, which only the owner may.
	own := func(end int) {
		if ends = append(ends, end); d.isRoot {
			_ = unix.Fchown(end, who.uid, who.gid) // the descriptor works regardless
		}
	}
	var end int
	if request.PTY != nil {
		if p.terminal, end, err = child.OpenTerminal(int(request.PTY.Size.Rows), int(request.PTY.Size.Cols), true); err == nil {
			own(end)
		}
		return ends, err
	}
	for i, ours := range []**os.File{&p.stdin, &p.stdout, &p.stderr} {
		// Clients that predate the option expect an open stdin.
		if i == 0 && request.Stdin != nil && !*request.Stdin {
			if end, err = unix.FcntlInt(uintptr(d.null), unix.F_DUPFD_CLOEXEC, 0); err != nil {
				return ends, err
			}
			ends = append(ends, end)
			continue
		}
		if *ours, end, err = child.OpenPipe(i == 0); err != nil {
			return ends, err
		}
		own(end)
	}
	return ends, nil
}

// findProgram returns "" if there is none.
func findProgram(name, dir, search string) string {
	candidates := []string{name}
	switch {
	case name == "/bin/bash":
		// Clients name it for every command, and small images lack it.
		candidates = append(candidates, "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh")
	case !strings.Contains(name, "/"):
		candidates = nil
		for _, folder := range filepath.SplitList(search) {
			candidates = append(candidates, path.Join(folder, name))
		}
	}
	for _, candidate := range candidates {
		if !path.IsAbs(candidate) {
			candidate = path.Join(dir, candidate)
		}
		if info, err := os.Stat(candidate); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return candidate
		}
	}
	return ""
}

func spawnFailure(program string, who *account, dir string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EAGAIN):
		return fail(failedPrecondition, "the sandbox is at its process limit (limits.processes); end some of its commands")
	case errors.Is(err, unix.EACCES):
		return fail(permissionDenied, "%s may not run %s in %s; check the folder's permissions, and the policy's `commands`", who.name, program, dir)
	}
	return fail(invalidArgument, "starting %s: %v", program, err)
}
