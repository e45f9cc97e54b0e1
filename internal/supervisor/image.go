package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxVolumes bounds the volumes of an image whose own command is run.
const maxVolumes = 64

type imagePart struct {
	image.Program
	// isService says that the image expects Docker, where a published port's clients are not on
	// the loopback. PostgreSQL's, for one, asks no password of those that are.
	isService bool
}

func (s *Sandbox) checkImageAsIs() error {
	switch p := s.policy; {
	case !s.config.ImageAsIs:
	case p.Image == policy.HostImage:
		return p.Fault("image", "only a container image can be run as it is")
	case !hasUsers(p):
		return p.Fault("user", "running an image as it is needs `user: root` and `filesystem.root: ephemeral`")
	case p.Filesystem.NoExec:
		return p.Fault("filesystem.noexec", "it cannot be enforced for an image that is run as it is, whose /tmp is part of its root")
	case s.config.Daemon:
		return errclass.Unsupported("a sandbox with the E2B daemon needs accounts of its own, so it cannot run an image as it is")
	}
	return nil
}

// planImage gives a main command that has no arguments those of the image.
func (s *Sandbox) planImage() error {
	s.spec.OwnTmp, s.image.isService = s.config.ImageAsIs, s.config.ImageAsIs
	s.spec.AnyOwner = s.config.ImageAsIs || s.spec.Root.Owners != "" && s.spec.AsRoot && !s.config.Daemon
	if s.config.Main == nil || len(s.config.Main.Args) > 0 || s.spec.Root.Base == "" {
		return nil
	}
	if len(s.image.Args) == 0 {
		return fmt.Errorf("no command given, and the image %s has none of its own; add one after --", s.policy.Image)
	}
	main := *s.config.Main // the caller's stays as it is
	main.Args, main.Dir = s.image.Args, cmp.Or(main.Dir, s.spec.Root.Dir, "/")
	if s.spec.AsRoot {
		main.User = cmp.Or(main.User, s.image.User)
	}
	var err error
	if main.stopSignal, err = parseSignal(s.image.StopSignal); err != nil {
		return fmt.Errorf("the image %s: %w", s.policy.Image, err)
	}
	s.config.Main, s.image.isService = &main, true
	s.makeFolder(cmp.Or(s.spec.Root.Dir, "/"))
	return s.planVolumes()
}

// makeFolder adds a folder that the image names and lacks.
func (s *Sandbox) makeFolder(name string) {
	if _, err := rootfs.NewView(&s.spec.Root, nil).Resolve(name); errors.Is(err, fs.ErrNotExist) {
		s.spec.Root.Files = append(s.spec.Root.Files, rootfs.File{Path: name, Mode: fs.ModeDir | 0o755})
	}
}

// planVolumes leaves the volumes in a root that has the image's owners and can be written. Otherwise they are scratch folders.
func (s *Sandbox) planVolumes() error {
	if len(s.image.Volumes) > maxVolumes {
		return fmt.Errorf("the image %s has over %d volumes", s.policy.Image, maxVolumes)
	}
	for _, volume := range s.image.Volumes {
		if volume == "/" || subpath.Within(volume, reserved...) {
			continue
		}
		s.makeFolder(volume)
		found, err := rootfs.NewView(&s.spec.Root, nil).Resolve(volume)
		if err != nil {
			return fmt.Errorf("the image's volume %.200q: %w", volume, err)
		}
		if hasUsers(s.policy) || subpath.Within(found.Path, slices.Concat(wall.ScratchFolders, s.spec.Volumes, reserved)...) {
			continue
		}
		if entries, _ := os.ReadDir(found.Host); len(entries) > 0 {
			return errclass.Unsupported("the image's volume %.200q has files in it, so it can be written only with "+
				"`user: root` and `filesystem.root: ephemeral`; allow those, or give a command after --", volume)
		}
		s.spec.Volumes = append(s.spec.Volumes, found.Path)
	}
	return nil
}

// parseSignal reads a STOPSIGNAL. No text is no signal.
func parseSignal(text string) (syscall.Signal, error) {
	const firstRealTime, last = 34, 64
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if sig := unix.SignalNum("SIG" + name); sig != 0 || text == "" {
		return sig, nil
	}
	var base int
	if rest, ok := strings.CutPrefix(name, "RTMIN"); ok {
		base, name = firstRealTime, cmp.Or(rest, "0")
	} else if rest, ok := strings.CutPrefix(name, "RTMAX"); ok {
		base, name = last, cmp.Or(rest, "0")
	}
	number, err := strconv.Atoi(name)
	if number += base; err != nil || number < 1 || number > last {
		return 0, fmt.Errorf("its stop signal %.50q is not a signal", text)
	}
	return syscall.Signal(number), nil
}

// keepsImageHome reports whether the home folder is the image's /root, and no share. A named home and a cache need a share.
func (s *Sandbox) keepsImageHome() bool {
	return s.config.ImageAsIs && s.policy.Home == "" && !s.policy.Cache && s.shareAt(s.spec.Root.Home) < 0
}

// addToImageHome makes up a file of that home, unless the image has its own. Like all made-up files, it is no change to the root.
func (s *Sandbox) addToImageHome(name, text string) {
	plan := &s.spec.Root
	name = path.Join(plan.Home, name)
	if _, err := rootfs.NewView(plan, nil).Resolve(name); err != nil {
		plan.Files = append(plan.Files, rootfs.File{Path: name, Data: []byte(text)})
	}
}

// chooseUser settles who a command runs as, and returns the variables that it inherits.
func (s *Sandbox) chooseUser(cmd *control.Command) ([]string, error) {
	if s.config.ImageAsIs {
		cmd.User = cmp.Or(cmd.User, s.image.User, "0")
	}
	switch {
	case cmd.User == "" || s.config.ImageAsIs:
		return s.spec.Root.Env, nil
	case !s.spec.AsRoot:
		return nil, errclass.Denied("a command can run as %.100q only if the policy has `user: root`", cmd.User)
	}
	return slices.DeleteFunc(latest(s.spec.Root.Env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		_, chosen := s.policy.Env[name]
		return !chosen && (name == "HOME" || name == "USER" || name == "LOGNAME")
	}), nil
}
