package supervisor

import (
	"path"
	"path/filepath"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// planOwners says where the image's owners and modes give way. It comes after all that adds to the root.
func (s *Sandbox) planOwners() error {
	plan := &s.spec.Root
	if plan.Owners == "" {
		return nil
	}
	view, except := rootfs.NewView(plan, nil), &plan.Exceptions
	real := func(name string) string {
		if found, err := view.Resolve(name); err == nil {
			return found.Path
		}
		return name
	}
	open := func(folder string) {
		for folder = real(folder); path.IsAbs(folder) && folder != "/"; folder = path.Dir(folder) {
			except.Open = append(except.Open, folder)
		}
	}
	for _, file := range plan.Files {
		except.MadeUp = append(except.MadeUp, path.Join(real(path.Dir(file.Path)), path.Base(file.Path)))
	}
	for _, link := range plan.Links {
		except.MadeUp = append(except.MadeUp, path.Join(real(path.Dir(link.Path)), path.Base(link.Path)))
	}
	for _, bind := range plan.Binds {
		except.MadeUp = append(except.MadeUp, real(bind.Target))
	}

	hasOrdinaryUser := !s.spec.AsRoot || s.spec.Daemon
	if hasOrdinaryUser || s.mainIsNotRoot() {
		for _, share := range s.spec.Shares {
			open(path.Dir(share.Target))
		}
	}
	if !hasOrdinaryUser {
		return nil
	}
	// Most images are built to be run as root, and this user is none of theirs. It must still reach their tools.
	search := slices.DeleteFunc(filepath.SplitList(environ.Get(plan.Env, "PATH")), func(folder string) bool { return !path.IsAbs(folder) })
	for _, folder := range slices.Concat(search, []string{"/root", plan.Home, plan.Dir}) {
		if folder != "" {
			open(folder)
		}
	}
	for _, folder := range search {
		except.Tools = append(except.Tools, real(folder))
	}
	if !s.spec.Ephemeral {
		return nil
	}
	// An ephemeral root is for installing things, as with pip or `npm install -g`.
	given := []string{plan.Home, plan.Dir}
	for _, folder := range search {
		if path.Base(folder) == "bin" {
			given = append(given, path.Dir(folder))
		}
	}
	for _, folder := range given {
		if folder != "" && !slices.Contains([]string{"/", "/usr", "/etc", "/var"}, real(folder)) {
			except.Given = append(except.Given, real(folder))
		}
	}
	return nil
}

// mainIsNotRoot reports whether the main command starts as another user of the image.
func (s *Sandbox) mainIsNotRoot() bool {
	if s.config.Main == nil {
		return false
	}
	cmd := s.config.Main.Command
	_, _ = s.chooseUser(&cmd) // its start reports the error
	return !slices.Contains([]string{"", "0", "0:0", "root", "root:root"}, cmd.User)
}
