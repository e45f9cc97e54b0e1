package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// project is the shared workspace, or empty.
func (s *Sandbox) project() string {
	if s.policy.Workspace.Mode == policy.WorkspaceNone {
		return ""
	}
	return s.policy.Workspace.Path
}

func (s *Sandbox) planShares() error {
	if err := s.openWorkspace(); err != nil {
		return err
	}
	for _, name := range s.policy.Filesystem.Write {
		if err := s.grant("filesystem.write", name, wall.WriteThrough); err != nil {
			return err
		}
	}
	for _, name := range s.policy.Filesystem.Read {
		if err := s.grant("filesystem.read", name, wall.ReadOnly); err != nil {
			return err
		}
	}
	for i := range s.spec.Shares {
		if err := s.checkShare(&s.spec.Shares[i]); err != nil {
			return err
		}
	}
	s.planJudge()
	s.workDir = cmp.Or(s.project(), s.spec.Root.Dir, s.spec.Root.Home)
	if slices.ContainsFunc(s.spec.Shares, func(share wall.Share) bool { return subpath.Within(s.config.Dir, share.Target) }) {
		s.workDir = s.config.Dir
	}
	if err := s.openHome(); err != nil {
		return err
	}
	return s.shareCache()
}

// grant shares one path of filesystem.read or filesystem.write.
func (s *Sandbox) grant(key, name string, mode wall.ShareMode) error {
	source, err := s.resolveGranted(name, mode == wall.WriteThrough)
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	info, err := os.Stat(source)
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return errclass.Denied("%s: %s is neither a folder nor a plain file; sockets, pipes and devices cannot be shared", key, name)
	}
	share := wall.Share{Source: source, Target: name, Mode: mode, ByName: true}
	if project := s.project(); project != "" && subpath.Within(source, project) && subpath.Within(name, project) {
		share.Target = source
	}
	if !info.IsDir() {
		if rule, hidden := s.hiddenByPattern(source); hidden {
			s.notice(fmt.Sprintf("%s: %s stays hidden by %s; list it in workspace.show", key, name, rule))
			return nil
		}
		s.spec.Hiding.Named = append(s.spec.Hiding.Named, source)
	}
	if mode == wall.WriteThrough || !slices.Contains(s.policy.Filesystem.Write, name) {
		if i := s.shareAt(share.Target); i >= 0 && s.spec.Shares[i].Mode != mode {
			return fmt.Errorf("%s: %s is the workspace; set workspace.mode (--workspace direct or readonly) instead", key, name)
		} else if i < 0 {
			s.spec.Shares = append(s.spec.Shares, share)
		}
	}
	return nil
}

func (s *Sandbox) sharedBinds() (binds []rootfs.Bind) {
	for _, share := range s.fixedShares() {
		binds = append(binds, rootfs.Bind{Source: share.Source, Target: share.Target})
	}
	return binds
}

func (s *Sandbox) shareAt(target string) int {
	return slices.IndexFunc(s.spec.Shares, func(share wall.Share) bool { return share.Target == target })
}

// resolveGranted follows a granted path's links. One in the project may have
// come with a clone or from an earlier run, so it must not lead out.
func (s *Sandbox) resolveGranted(name string, create bool) (string, error) {
	existing := name
	source, err := filepath.EvalSymlinks(existing)
	for create && errors.Is(err, fs.ErrNotExist) {
		existing = path.Dir(existing)
		source, err = filepath.EvalSymlinks(existing)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%s does not exist; make it, or remove it from the policy", name)
	} else if err != nil {
		return "", err
	}
	if project := s.policy.Workspace.Path; project != "" && subpath.Within(name, project) && !subpath.Within(source, project) {
		return "", errclass.Denied("%s is a link out of the project, to %s; name that path if you mean to share it", existing, source)
	}
	if existing == name {
		return source, nil
	}
	source = path.Join(source, name[len(existing):])
	return source, os.MkdirAll(source, 0o777)
}

// reserved folders are the sandbox's own.
var reserved = []string{"/proc", "/sys", "/dev"}

func (s *Sandbox) checkShare(share *wall.Share) error {
	state := s.store.Dir()
	isReserved := func(folder string) bool {
		return subpath.Within(share.Source, folder) && !subpath.Within(share.Source, "/dev/shm")
	}
	switch {
	case share.Source == "/" || slices.ContainsFunc(reserved, isReserved):
		return errclass.Denied("%s cannot be shared, as the sandbox has its own; share a narrower folder", share.Source)
	case subpath.Within(share.Source, state):
		return errclass.Denied("%s is in Glassroom's state folder, which no sandbox may see", share.Source)
	case !subpath.Within(state, share.Source):
		return nil
	case share.Mode == wall.WriteThrough:
		// Hiding is not enough: a folder above it could be renamed and made afresh.
		return errclass.Denied("%s cannot be written directly, as it contains Glassroom's state folder; share a narrower folder, "+
			"or set GLASSROOM_HOME elsewhere", share.Source)
	}
	share.Masked = append(share.Masked, state[len(share.Source)+1:])
	return nil
}

// openHome shares the home folder, unless the policy shares the real one.
func (s *Sandbox) openHome() (err error) {
	if s.keepsImageHome() {
		return nil
	}
	if s.keepsOwnHome() {
		s.spec.ScratchHome = !s.spec.Ephemeral
		return nil
	}
	home := wall.Share{Target: s.spec.Root.Home, Mode: wall.WriteThrough, Private: true, Scratch: s.policy.Home == ""}
	if s.shareAt(home.Target) >= 0 {
		if s.policy.Home != "" {
			return fmt.Errorf("home: %s is shared from the host, so it cannot also be the named home %q", home.Target, s.policy.Home)
		}
		return nil
	}
	if s.policy.Home != "" {
		home.Source, err = s.store.Home(s.policy.Home)
		s.warn(s.run.NoteHome())
	} else {
		home.Source = s.run.HomeDir()
		err = os.MkdirAll(home.Source, 0o700)
	}
	if err != nil {
		return fmt.Errorf("making the home folder: %w", err)
	}
	for _, target := range s.mountTargets() {
		if relative, ok := strings.CutPrefix(target, home.Target+"/"); ok {
			if err := checkMountPoint(home.Source, relative); err != nil {
				return err
			}
		}
	}
	s.spec.Shares = append(s.spec.Shares, home)

	tidied := make(chan error)
	go func() { tidied <- s.run.DropOldHomes() }()
	s.onClose(func() error {
		s.warn(<-tidied)
		return nil
	})
	return nil
}

// mountTargets lists the places inside where something of the host's is shown.
func (s *Sandbox) mountTargets() (targets []string) {
	for _, bind := range s.spec.Root.Binds {
		targets = append(targets, bind.Target)
	}
	for _, share := range s.spec.Shares {
		targets = append(targets, share.Target)
	}
	return targets
}

// checkMountPoint refuses a link that an earlier run left in a kept home, where
// it would send a mount somewhere else in the sandbox.
func checkMountPoint(home, relative string) error {
	if link := linkOnTheWay(home, relative); link != "" {
		return errclass.Denied("the kept home has a symbolic link where ~/%s is to be shown; remove %s", relative, link)
	}
	return nil
}

// linkOnTheWay returns the first symbolic link on a path below dir, if there is one.
func linkOnTheWay(dir, relative string) string {
	for name := range strings.SplitSeq(relative, "/") {
		dir += "/" + name
		if info, err := os.Lstat(dir); err != nil {
			break
		} else if info.Mode()&fs.ModeSymlink != 0 {
			return dir
		}
	}
	return ""
}
