package supervisor

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// planStock makes what agents type first work in a sandbox with the daemon. The image's own programs and settings win.
func (s *Sandbox) planStock() error {
	plan := &s.spec.Root
	transpiler, err := helper.TypeScript.Path(s.cacheState())
	if err != nil {
		return err
	}
	plan.Binds = append(plan.Binds, rootfs.Bind{Source: transpiler, Target: control.TypeScriptPath, Personal: true})

	// Only a mount enforces noexec. And only a daemon that is root can open these folders
	// to everyone, which an image or a snapshot's files may not have done.
	s.spec.OwnTmp = s.spec.AsRoot && !s.spec.NoExecScratch
	for _, folder := range s.temporaryFolders() {
		if _, err := rootfs.NewView(plan, nil).Resolve(folder); err != nil {
			plan.Files = append(plan.Files, rootfs.File{Path: folder, Mode: fs.ModeDir | 0o755})
		}
	}

	plan.Files = append(plan.Files, rootfs.File{Path: control.FallbackFolder, Mode: fs.ModeDir | 0o755})
	for _, name := range []string{"python", "pip"} {
		target, _ := s.findProgram(name + "3")
		if target == "" {
			target = "/usr/bin/" + name + "3" // the link leads nowhere until the system's package is installed
		}
		plan.Links = append(plan.Links, rootfs.Link{Path: path.Join(control.FallbackFolder, name), Target: target})
	}
	s.planInstallFolders()
	search := environ.Get(plan.Env, "PATH") + ":" + control.FallbackFolder
	if plan.Base == "" {
		search = plan.Home + "/.local/bin:" + search // or the operator's tools would hide what the user installs
	}
	// A system's Python guards its packages for the sake of a lasting machine.
	plan.Env = slices.Concat([]string{"PIP_BREAK_SYSTEM_PACKAGES=1"}, plan.Env, []string{"PATH=" + search})
	return nil
}

// temporaryFolders lists those that are part of the root.
func (s *Sandbox) temporaryFolders() []string {
	if !s.spec.OwnTmp {
		return nil
	}
	return []string{"/tmp", "/var/tmp"}
}

// planInstallFolders gives the user, who has sudo anyway, the folders that `npm install -g` adds to.
// To name another prefix in a variable would overrule the user's .npmrc, and nvm refuses to work with one.
func (s *Sandbox) planInstallFolders() {
	if !s.spec.AsRoot {
		return
	}
	const local = "/usr/local" // the prefix of Debian's and Alpine's npm
	folders := []string{local, local + "/lib", local + "/etc", local + "/include", local + "/share"}
	prefixes := []string{local}
	if _, node := s.findProgram("node"); node != "" {
		prefixes = append(prefixes, path.Dir(path.Dir(node)))
	}
	view := rootfs.NewView(&s.spec.Root, nil)
	for _, prefix := range prefixes {
		if _, err := view.Resolve(prefix + "/lib/node_modules"); err != nil && prefix != local {
			continue
		}
		for _, folder := range []string{"bin", "lib/node_modules", "share/man", "share/man/man1", "share/man/man5", "share/man/man7"} {
			folders = append(folders, path.Join(prefix, folder))
		}
	}
	for _, folder := range folders {
		if found, err := view.Resolve(folder); err == nil && !slices.Contains(s.daemon.given, found.Path) {
			s.daemon.given = append(s.daemon.given, found.Path)
		}
	}
}

// findProgram looks on the sandbox's PATH. It returns the path as found there and free of links, or nothing.
func (s *Sandbox) findProgram(name string) (spelt, real string) {
	view := rootfs.NewView(&s.spec.Root, nil)
	for _, folder := range filepath.SplitList(environ.Get(s.spec.Root.Env, "PATH")) {
		if !path.IsAbs(folder) {
			continue
		}
		if found, err := view.Resolve(path.Join(folder, name)); err == nil && isPlainFile(found.Host) {
			return path.Join(folder, name), found.Path
		}
	}
	return "", ""
}

func isPlainFile(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.Mode().IsRegular()
}
