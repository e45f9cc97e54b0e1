package image

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Program is what an image runs when it is given no command.
type Program struct {
	// Args is the entry point followed by the command.
	Args []string
	// User and StopSignal are spelt as in a Dockerfile, and may be empty.
	User, StopSignal string
	// Volumes are the absolute paths of the folders that it expects to write.
	Volumes []string
}

func (h *lockedImage) program() Program {
	c := &h.Config
	p := Program{Args: slices.Concat(c.Entrypoint, c.Cmd), User: c.User, StopSignal: c.StopSignal}
	if slices.Equal(c.Entrypoint, []string{""}) { // Docker's way to have none
		p.Args = c.Cmd
	}
	for _, volume := range slices.Sorted(maps.Keys(c.Volumes)) {
		p.Volumes = append(p.Volumes, path.Join("/", volume))
	}
	return p
}

// plan describes the image as the root of a sandbox that caller starts.
func (h *lockedImage) plan(caller Caller) (rootfs.Plan, error) {
	plan := rootfs.Plan{Base: h.root, Home: caller.HomeInside()}
	if h.Dir != "" {
		plan.Dir = path.Join("/", h.Dir)
	}
	if _, err := os.Stat(unpack.OwnersFile(h.root)); err == nil {
		plan.Owners = unpack.OwnersFile(h.root)
	} else if !h.OwnRoot {
		return plan, fmt.Errorf("its table of owners is lost (%w); remove the image and get it again", err)
	}
	if caller.AsIs {
		plan.Home, plan.Dir, plan.Files = "/root", cmp.Or(plan.Dir, "/"), identity.Network()
		plan.Env = slices.Concat(
			[]string{"PATH=" + defaultPath, "HOSTNAME=" + identity.Hostname}, caller.Settings("TERM", "COLORTERM", "NO_COLOR"), h.Env)
		return plan, nil
	}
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
	if h.uses(plan.Home) {
		plan.Home = "/home/glassroom"
	}
	shell := "/bin/sh"
	if tree.Has("/bin/bash") {
		shell = "/bin/bash"
	}
	account := identity.Account{Home: plan.Home, Shell: shell}
	existing := identity.Existing{Passwd: passwd, Group: group, Gitconfig: gitconfig}
	plan.Files = caller.Etc(account, existing)
	if caller.Served {
		plan.Exceptions.User = existing.ServedIDs()
	}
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
