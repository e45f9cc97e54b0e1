package sentry

import (
	"path"
	"slices"
	"strings"
	"sync"

	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// A container has paths of its own. In the record, a file of the sandbox has the sandbox's path, however the container
// came by it, so that the policy's rules apply. Any other is HOSTNAME:/PATH, which no rule takes for the sandbox's.

// places are the mounts that the sandbox began with.
type places struct {
	once sync.Once
	root *vfs.Dentry
	all  []place
}

type place struct {
	system *vfs.Filesystem
	// within is the mount's root in that file system.
	within, target string
	shared         bool
}

// findPlaces runs at the guest init's first file call, before the workload can mount anything.
func (w *watcher) findPlaces(t *kernel.Task) {
	k := t.Kernel()
	root := k.GlobalInit().Leader().MountNamespace().Root(t)
	defer root.DecRef(t)
	w.places.root = root.Dentry()
	add := func(target string, shared bool) {
		where := &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(target), FollowFinalSymlink: true}
		found, err := k.VFS().GetDentryAt(t, auth.NewRootCredentials(k.RootUserNamespace()), where, &vfs.GetDentryOptions{})
		if err != nil {
			return
		}
		defer found.DecRef(t)
		within, _ := k.VFS().PathnameInFilesystem(t, found)
		w.places.all = append(w.places.all, place{found.Mount().Filesystem(), within, target, shared})
	}
	for _, mount := range w.Mounts {
		add(mount.Target, mount.Served)
	}
	for _, folder := range slices.Concat(wall.ScratchFolders, []string{docker.Run, w.Home, "/"}) {
		add(folder, false)
	}
}

// inContainer reports whether a task has another root than the sandbox's.
func (w *watcher) inContainer(t *kernel.Task) bool {
	w.places.once.Do(func() { w.findPlaces(t) })
	root := t.FSContext().RootDirectory()
	defer root.DecRef(t)
	return root.Dentry() != w.places.root
}

// locate gives the record's name for a task's path, and says whether that is in a shared folder.
func (w *watcher) locate(t *kernel.Task, name string, follow bool) (located string, shared bool) {
	contained := w.inContainer(t)
	if !path.IsAbs(name) {
		return name, false
	}
	found, rest, ok := nearest(t, name, follow)
	if ok {
		defer found.DecRef(t)
		if located, shared, ok := w.place(t, found); ok {
			return path.Join(located, rest), shared
		}
	}
	if contained {
		return containerPath(t, name), false
	}
	return name, false
}

// locateFile is locate for an open file.
func (w *watcher) locateFile(t *kernel.Task, file *vfs.FileDescription) (located string, shared bool) {
	contained := w.inContainer(t)
	if located, shared, ok := w.place(t, file.VirtualDentry()); ok {
		return located, shared
	}
	name := pathname(t, file.VirtualDentry())
	if contained && path.IsAbs(name) {
		name = containerPath(t, name)
	}
	return name, false
}

func containerPath(t *kernel.Task, name string) string {
	return strings.ReplaceAll(t.UTSNamespace().HostName(), "/", "_") + ":" + name
}

func (w *watcher) place(t *kernel.Task, file vfs.VirtualDentry) (located string, shared, ok bool) {
	for _, p := range w.places.all {
		if p.system != file.Mount().Filesystem() {
			continue
		}
		if name, err := t.Kernel().VFS().PathnameInFilesystem(t, file); err == nil && subpath.Within(name, p.within) {
			return path.Join(p.target, strings.TrimPrefix(name, p.within)), p.shared, true
		}
	}
	return "", false, false
}

// nearest finds a path, or else the closest folder above it that is there, and what remains of the path.
func nearest(t *kernel.Task, name string, follow bool) (found vfs.VirtualDentry, rest string, ok bool) {
	root := t.FSContext().RootDirectory()
	defer root.DecRef(t)
	const mostMissing = 8
	for range mostMissing {
		where := &vfs.PathOperation{Root: root, Start: root, Path: fspath.Parse(name), FollowFinalSymlink: follow}
		if found, err := t.Kernel().VFS().GetDentryAt(t, t.Credentials(), where, &vfs.GetDentryOptions{}); err == nil {
			return found, rest, true
		}
		name, rest, follow = path.Dir(name), path.Join(path.Base(name), rest), true
	}
	return vfs.VirtualDentry{}, "", false
}

// hasOwnMounts is true of the engine and of its containers.
func (w *watcher) hasOwnMounts(t *kernel.Task) bool {
	return w.hasDocker() && (w.isEngine(t) || w.inContainer(t) || !sharesMounts(t))
}

// translate puts a file call's paths in the record's terms. It reports whether the call belongs
// there: the engine's own do only in shared folders. opened is the call's new descriptor, or negative.
func (w *watcher) translate(t *kernel.Task, o *wall.Observation, opened int32, follow bool) bool {
	var shared, toShared bool
	if file := t.GetFile(opened); file != nil {
		defer file.DecRef(t)
		o.Path, shared = w.locateFile(t, file)
		o.To = ""
	} else {
		o.Path, shared = w.locate(t, o.Path, follow)
		o.To, toShared = w.locate(t, o.To, false)
	}
	return shared || toShared || !w.isEngine(t)
}
