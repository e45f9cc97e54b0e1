package observe

import (
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Programs try many files by themselves, and do without them. This file knows those
// tries, which are recorded with their error and are not called blocked.

// systemFolders are the image's, and differ from the host's on purpose.
var systemFolders = []string{
	"/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr", "/var/run", "/var/cache",
	"/var/lib/dbus",
}

// isRoutine knows a look for a missing file that is no credential.
func (j *Judge) isRoutine(o *wall.Observation, name string) bool {
	home := j.Spec.Root.Home
	switch {
	case j.BuildStep, j.bindOf(name) != "", subpath.Within(name, systemFolders...):
		return true
	case name == "/":
		return true // an empty path, from a program that works there
	case subpath.Within(name, "/var") && (j.Spec.Ephemeral || j.Spec.Root.Base != ""):
		return true // its own, where package managers and servers keep their state
	case strings.HasPrefix(name, home+"/."), j.inHome(name, "go/pkg"):
		return true // tools' settings and caches, of which only Go's has no dot
	case j.isSearch(name), !subpath.Within(name, home) && j.isLeftover(name):
		return !j.isNamed(o, name)
	}
	return false
}

// isLeftover knows what a tool keeps in a temporary folder, such as the JVM's hsperfdata,
// and so has left in the host's as well. Tools make a folder there; people put files.
func (j *Judge) isLeftover(name string) bool {
	if !slices.Contains(wall.ScratchFolders, path.Dir(name)) {
		return subpath.Within(name, wall.ScratchFolders...)
	}
	return j.isFolderOnHost(name)
}

// isOwnFile knows a program's look for a credential file that it reads on every start.
func (j *Judge) isOwnFile(o *wall.Observation, name string) bool {
	shell, isHistory := strings.CutSuffix(strings.TrimPrefix(name, j.Spec.Root.Home+"/."), "_history")
	own := j.isUsualReader(path.Base(o.Exe), name) || isHistory && strings.HasPrefix(path.Base(o.Exe), shell)
	return own && !j.isNamed(o, name)
}

// isImagesOwn knows a file such as /etc/sudoers, which an image lacks until its package is installed.
func (j *Judge) isImagesOwn(name string) bool {
	return j.Spec.Ephemeral && j.Spec.Root.Base != "" && subpath.Within(name, "/etc")
}

// isUsualReader goes by the program, which for a package manager may be its interpreter.
func (j *Judge) isUsualReader(program, name string) bool {
	isAny := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(program, prefix) })
	}
	switch {
	case j.inHome(name, ".npmrc"):
		return isAny("node", "bun", "deno", "pnpm", "yarn")
	case j.inHome(name, ".config/gh"):
		return program == "gh"
	case j.inHome(name, ".netrc") && isAny("node"):
		return false
	}
	// Libraries for HTTP and PostgreSQL read the other two, in a program of any name.
	return j.inHome(name, startCredentials...) && !slices.Contains([]string{"sh", "bash", "dash", "zsh", "busybox"}, program)
}

// isWriteTest knows a temporary file in a folder above a share, by which a tool such as
// pnpm finds the highest one that it can write.
func (j *Judge) isWriteTest(o *wall.Observation, name string) bool {
	return strings.Contains(path.Base(name), "tmp") && j.isAboveShare(path.Dir(name)) && !j.isNamed(o, name)
}

// isWalk knows the opening of a masked folder by a program such as git status, which
// enters all that it sees. source is the folder's path on the host.
func (j *Judge) isWalk(o *wall.Observation, source string) bool {
	return j.isFolderOnHost(source) && !j.isNamed(o, source)
}

// isCompileCache knows the files that Python tries to write beside every module.
func isCompileCache(name string) bool { return strings.Contains(name, "/__pycache__") }

// isFontCache knows the folder that fontconfig tries to make, before it uses one in the home folder.
func isFontCache(name string) bool {
	return name == "/var/cache" || subpath.Within(name, "/var/cache/fontconfig")
}

// noteSearch remembers a name that was opened at the top of a share.
func (j *Judge) noteSearch(name string) {
	folder, base := path.Split(name)
	isTop := func(share wall.Share) bool {
		return !share.Private && share.Target == strings.TrimSuffix(folder, "/")
	}
	if !slices.ContainsFunc(j.Spec.Shares, isTop) || len(base) > maxName {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	remember(&j.searched, remembered, base, true)
}

// isSearch knows a search for a file such as package.json that has gone on upwards, out of a share.
func (j *Judge) isSearch(name string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.searched[path.Base(name)] && j.isAboveShare(path.Dir(name))
}

func (j *Judge) isAboveShare(folder string) bool {
	return slices.ContainsFunc(j.Spec.Shares, func(share wall.Share) bool {
		return !share.Private && (folder == "/" || subpath.Within(share.Target, folder))
	})
}

// isNamed reports whether a file's name is on the command line of the process that
// tried it. Then somebody asked for it, and the try is not the program's habit.
func (j *Judge) isNamed(o *wall.Observation, name string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.ContainsFunc(j.args[o.PID], func(arg string) bool { return strings.Contains(arg, path.Base(name)) })
}
