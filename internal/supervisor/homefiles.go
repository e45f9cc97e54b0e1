package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor/homesetup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// runFiles is where, inside, the home's files that contain placeholders really are.
const runFiles = "/etc/glassroom/home"

// startHome makes a file that the policy names as ~/NAME. A plain one is only a
// start: once the home has it, it is the workload's. One with a placeholder is
// good for one run, and runs can share a home, so the home gets a link to it.
func (s *Sandbox) startHome(name, text string) error {
	filled := s.withPlaceholders(text)
	return s.inHome(name, filled, func(home *os.Root) (err error) {
		if filled == text {
			err = createIn(home, name, text)
		} else {
			target := path.Join(runFiles, name)
			s.spec.Root.Files = append(s.spec.Root.Files, rootfs.File{Path: target, Data: []byte(filled)})
			if now, _ := home.Readlink(name); now != target {
				_ = home.RemoveAll(name) // if it stays, the workload has only broken its own login
				err = home.Symlink(target, name)
			}
		}
		if errors.Is(err, fs.ErrExist) {
			return nil
		}
		return err
	})
}

// bringSetup gives the sandbox the caller's own set-up for an agent.
func (s *Sandbox) bringSetup() error {
	setup, plan := s.policy.Filesystem.Setup, &s.spec.Root
	if len(setup.Files)+len(setup.Notes) == 0 {
		return nil
	}
	if s.policy.Home == "" {
		return errors.New("an agent's set-up needs a kept home; name one with --home")
	}
	home := homesetup.Home{Dir: s.spec.Shares[s.shareAt(plan.Home)].Source, Inside: plan.Home}
	for _, bind := range slices.Concat(plan.Binds, s.sharedBinds()) {
		if name, ok := strings.CutPrefix(bind.Target, plan.Home+"/"); ok {
			home.Covered = append(home.Covered, name)
		}
	}
	for _, file := range setup.Files {
		if path.IsAbs(file.Path) {
			text := strings.ReplaceAll(s.withPlaceholders(file.Content), policy.HomeRef, plan.Home)
			plan.Files = append(plan.Files, rootfs.File{Path: file.Path, Data: []byte(text)})
		}
	}
	notes, err := home.Restore(s.alive, setup)
	for _, note := range notes {
		s.notice(plain.Line(s.scrub(note)))
	}
	if err != nil {
		return fmt.Errorf("copying your set-up to the sandbox's home: %w; %s", err, brokenHome)
	}
	return nil
}

const brokenHome = "see `glassroom ls --homes`, and remove the home if a run has broken it"

// writeInHome replaces a file of the home folder, which the workload then owns.
func (s *Sandbox) writeInHome(name, text string) error {
	return s.inHome(name, text, func(home *os.Root) error {
		_ = home.Remove(name) // an earlier run's, or a pipe in its place; the open reports what remains
		return createIn(home, name, text)
	})
}

// inHome has write make a file of the home, or leaves its text for the daemon if the host cannot reach the home.
func (s *Sandbox) inHome(name, text string, write func(home *os.Root) error) error {
	if s.keepsOwnHome() {
		s.daemon.homeFiles[path.Join(s.spec.Root.Home, name)] = text
		return nil
	}
	if s.keepsImageHome() {
		s.addToImageHome(name, text)
		return nil
	}
	share := s.spec.Shares[s.shareAt(s.spec.Root.Home)]
	if !share.Private {
		return fmt.Errorf("~/%s cannot be made up, as the real home folder is shared", name)
	}
	home, err := os.OpenRoot(share.Source)
	if err != nil {
		return err
	}
	defer home.Close()
	if err = home.MkdirAll(path.Dir(name), 0o700); err == nil {
		err = write(home)
	}
	if err != nil {
		return fmt.Errorf("making ~/%s in the sandbox's home: %w; %s", name, err, brokenHome)
	}
	return nil
}

func createIn(root *os.Root, name, text string) error {
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}

// noticingLostHome runs the step that takes over an earlier run's home, and says so
// if that run had none to give.
func (s *Sandbox) noticingLostHome(step func() error) func() error {
	return func() error {
		if s.config.Continue == "" || s.config.Checkpoint != nil {
			return step()
		}
		earlier, err := s.store.Resolve(s.config.Continue, s.config.Dir)
		lost := err == nil && !hasHome(earlier) // the step reports a run that cannot be found
		if err := step(); err != nil || !lost || !hasHome(s.run) {
			return err
		}
		if name := earlier.Info().Home; name != "" {
			s.notice(fmt.Sprintf("the home starts empty, since run %s used a named one; pass --home %s to have it", earlier.ID, name))
		} else {
			s.notice(fmt.Sprintf("the home starts empty, since that of run %s went with a discard or a later run; "+
				"--home NAME keeps one for good", earlier.ID))
		}
		return nil
	}
}

// hasHome reports whether a run has a throw-away home.
func hasHome(run *store.Run) bool {
	_, err := os.Lstat(run.HomeDir())
	return err == nil
}
