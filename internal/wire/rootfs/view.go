package rootfs

import (
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// View answers, on the host, what a path will lead to inside a sandbox.
type View struct {
	plan   *Plan
	mounts []Bind
}

// NewView covers a plan and the other host folders that are mounted on it.
func NewView(plan *Plan, shared []Bind) *View {
	return &View{plan: plan, mounts: slices.Concat(plan.Binds, shared)}
}

// Found is a file as the sandbox sees it.
type Found struct {
	// Path is free of symbolic links.
	Path string
	// Host is where the file is on the host. It is empty for what the plan makes up.
	Host string
	// Mount is the Target of the mount that contains it, or "/".
	Mount string
}

// Resolve follows an absolute path. Links are followed as they would be inside,
// so none leads to a host file that the sandbox lacks.
func (v *View) Resolve(name string) (Found, error) {
	real, err := subpath.Follow(name, v.readlink)
	if err != nil {
		return Found{}, &fs.PathError{Op: "resolve", Path: name, Err: err}
	}
	return v.locate(real), nil
}

func (v *View) locate(name string) Found {
	found := Found{Path: name, Mount: "/"}
	if v.plan.Base != "" {
		found.Host = path.Join(v.plan.Base, name)
	}
	for _, mount := range v.mounts {
		if subpath.Within(name, mount.Target) && len(mount.Target) >= len(found.Mount) {
			found.Host, found.Mount = mount.Source+name[len(mount.Target):], mount.Target
		}
	}
	return found
}

// readlink returns a link's target, or nothing for another file that exists.
func (v *View) readlink(name string) (string, error) {
	for _, link := range v.plan.Links {
		if link.Path == name {
			return link.Target, nil
		}
	}
	if host := v.locate(name).Host; host != "" {
		if info, err := os.Lstat(host); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return os.Readlink(host)
		} else if err == nil {
			return "", nil
		}
	}
	leadsTo := func(other string) bool { return subpath.Within(other, name) }
	if name == "/" || slices.ContainsFunc(v.mounts, func(b Bind) bool { return leadsTo(b.Target) }) ||
		slices.ContainsFunc(v.plan.Files, func(f File) bool { return leadsTo(f.Path) }) {
		return "", nil
	}
	return "", fs.ErrNotExist
}
