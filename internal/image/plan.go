package image

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// plan describes the image as the root of a sandbox that caller starts.
func (h *lockedImage) plan(caller Caller) (rootfs.Plan, error) {
	tree, err := unpack.Open(h.root, unpack.Limits{})
	if err != nil {
		return rootfs.Plan{}, err
	}
	defer tree.Close()
	passwd, passwdErr := tree.ReadText("/etc/passwd")
	group, groupErr := tree.ReadText("/etc/group")
	gitconfig, gitErr := tree.ReadText("/etc/gitconfig")
	if err := errors.Join(passwdErr, groupErr, gitErr); err != nil {
		return rootfs.Plan{}, err
	}
	plan := rootfs.Plan{Base: h.root, Home: caller.HomeInside()}
	if h.Dir != "" {
		plan.Dir = path.Join("/", h.Dir)
	}
	if h.uses(plan.Home) {
		plan.Home = "/home/glassroom"
	}
	shell := "/bin/sh"
	if tree.Has("/bin/bash") {
		shell = "/bin/bash"
	}
	account := identity.Account{Home: plan.Home, Shell: shell}
	plan.Files = caller.Etc(account, identity.Existing{Passwd: passwd, Group: group, Gitconfig: gitconfig})
	inherited := caller.Inherited()
	if !caller.Served && !tree.Has("/usr/lib/locale/locale-archive") {
		inherited = withBuiltInLocale(inherited)
	}
	plan.Env = slices.Concat([]string{"PATH=" + defaultPath, "SHELL=" + shell}, inherited, h.Env, caller.Login(plan.Home))
	return plan, nil
}

// uses reports whether the image's settings point into dir, as they do when its
// tools are installed under /root. An empty home folder must not cover that.
func (h *lockedImage) uses(dir string) bool {
	values := []string{h.Dir}
	for _, pair := range h.Env {
		if name, value, _ := strings.Cut(pair, "="); name != "HOME" {
			values = append(values, strings.Split(value, ":")...)
		}
	}
	return slices.ContainsFunc(values, func(value string) bool { return strings.HasPrefix(value, dir+"/") })
}

// withBuiltInLocale swaps the caller's locale, which few images have, for the one
// that every C library has.
func withBuiltInLocale(env []string) []string {
	return append(slices.DeleteFunc(env, func(pair string) bool {
		return strings.HasPrefix(pair, "LANG") || strings.HasPrefix(pair, "LC_")
	}), "LANG=C.UTF-8")
}
