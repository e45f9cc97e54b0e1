package supervisor

import (
	"cmp"
	"maps"
	"math"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor/commands"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// What stands in for a limit of none.
const (
	anySize      = 1 << 48
	anyProcesses = 1 << 22
)

func (s *Sandbox) planRoot() error {
	p := s.policy
	root, err := s.openImage(image.Options{Progress: s.config.Progress, Caller: image.Caller{
		Env: s.config.Environ, Home: s.getenv("HOME"), User: cmp.Or(s.getenv("USER"), s.getenv("LOGNAME")),
		State: cmp.Or(s.hooks.ImageState, s.store.Dir()), Project: p.Workspace.Path, IsRoot: os.Geteuid() == 0,
		SandboxRoot: p.User == policy.UserRoot, Served: s.config.Daemon, AsIs: s.config.ImageAsIs,
	}})
	if err != nil {
		return err
	}
	s.onClose(root.Close)
	s.imageDigest, s.image.Program = root.Digest, root.Program
	s.spec = wall.Spec{
		Root: root.Plan, Ephemeral: p.Filesystem.Root == policy.RootEphemeral, Spill: s.store.Dir(),
		AsRoot: p.User == policy.UserRoot, NoExecScratch: p.Filesystem.NoExec, DeniedSyscalls: p.Syscalls.Deny,
		WatchReads: p.Audit.Files == policy.AuditAll, Docker: p.Docker.Engine,
		Limits: wall.Limits{
			CPUs:      min(cmp.Or(int(math.Ceil(p.Limits.CPUs)), runtime.NumCPU()), runtime.NumCPU()),
			Memory:    min(cmp.Or(int64(p.Limits.Memory), anySize), hostMemory()),
			Processes: cmp.Or(p.Limits.Processes, anyProcesses),
			Scratch:   cmp.Or(int64(p.Limits.Scratch), anySize),
			Disk:      cmp.Or(int64(p.Limits.Disk), anySize),
		},
	}
	return nil
}

func hostMemory() int64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return anySize
	}
	return int64(info.Totalram) * int64(info.Unit)
}

// planEnvironment adds the policy's variables and made-up files.
func (s *Sandbox) planEnvironment() error {
	plan := &s.spec.Root
	for _, name := range slices.Sorted(maps.Keys(s.policy.Env)) {
		plan.Env = append(plan.Env, name+"="+s.withPlaceholders(s.policy.Env[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(s.policy.Filesystem.Files)) {
		if inHome, ok := strings.CutPrefix(name, "~/"); ok {
			if err := s.startHome(inHome, s.policy.Filesystem.Files[name]); err != nil {
				return err
			}
			continue
		}
		if folder := s.coverOf(name); folder != "" {
			return s.policy.Fault("filesystem.files."+name,
				"the sandbox's "+folder+" would cover this file; put it in /etc or the home folder")
		}
		file := rootfs.File{Path: name, Data: []byte(s.withPlaceholders(s.policy.Filesystem.Files[name]))}
		if subpath.Within(path.Dir(name), plan.Home) {
			if err := s.writeInHome(strings.TrimPrefix(name, plan.Home+"/"), string(file.Data)); err != nil {
				return err
			}
			continue
		}
		plan.Files = append(plan.Files, file)
	}
	return nil
}

// coverOf returns the folder, if any, that is mounted over a made-up file.
func (s *Sandbox) coverOf(name string) string {
	home := s.spec.Root.Home
	folders := slices.Concat(s.spec.Writable(), reserved)
	for _, share := range s.spec.Shares {
		folders = append(folders, share.Target)
	}
	for _, folder := range folders {
		// The home is mounted over those around it, and takes files of its own.
		if subpath.Within(name, folder) && (!subpath.Within(name, home) || !subpath.Within(home, folder)) {
			return folder
		}
	}
	return ""
}

func (s *Sandbox) planCommands() (err error) {
	s.spec.Commands, s.commandRules, err = commands.Resolve(s.policy.Commands, &s.spec, environ.Get(s.spec.Root.Env, "PATH"))
	return err
}
