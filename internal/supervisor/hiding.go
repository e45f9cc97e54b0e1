package supervisor

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/hide"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// coversDir, in a run's folder, has each share's isolation.Share.Covers while the run lasts.
const coversDir = "covers"

// refuseCredentialsFolder is for the workspace, in which files are known by the names below its top.
func (s *Sandbox) refuseCredentialsFolder() error {
	project, home := s.project(), s.getenv("HOME")
	place, found := hide.FolderAround(project)
	for i := 0; i < len(hide.HomePlaces) && !found && path.IsAbs(home); i++ {
		place = path.Join(home, hide.HomePlaces[i])
		// A project of dotfiles may hold what a link leads to, and the project is then searched like any other.
		real, err := filepath.EvalSymlinks(place)
		above, _ := filepath.EvalSymlinks(path.Dir(place))
		realHome, _ := filepath.EvalSymlinks(home)
		found = err == nil && (isolation.Within(project, real) || project == above && project != realHome)
	}
	if !found {
		return nil
	}
	return fmt.Errorf("%s cannot be the workspace, as %s is where credentials are kept; "+
		"run from a project folder, or pass --workspace none and share single files with --ro", project, place)
}

// hiddenByPattern reports whether workspace.hide covers a file of the host, by whichever name it is shared.
func (s *Sandbox) hiddenByPattern(source string) (rule string, hidden bool) {
	rel, inside := tree.Within(source, s.project())
	hider, err := hide.New(s.policy.Workspace.Hide, s.policy.Workspace.Show)
	if !inside || s.project() == "" || err != nil {
		return "", false
	}
	return hider.By(rel, false)
}

// planJudge comes after the shares are known. Most runs never ask the supervisor's own judge, so it is opened late.
func (s *Sandbox) planJudge() {
	rules := &s.spec.Hiding
	rules.Workspace, rules.Hide, rules.Show = s.project(), s.policy.Workspace.Hide, s.policy.Workspace.Show
	intended := isolation.Spec{Hiding: *rules, Shares: slices.Clone(s.spec.Shares)}
	intended.Hiding.Show = s.config.Policy.Workspace.Show
	s.hiding = judge.OpenLater(func() (*judge.Judge, error) { return overlay.OpenJudge(&intended) })
	s.onClose(func() error { s.hiding.Close(); return nil })
}

func (s *Sandbox) hidesInWorkspace(file string) bool {
	return isolation.Within(file, s.project()) && s.hiding.At(file).Treatment == judge.Hidden
}

// planHiding comes after the secrets are known.
func (s *Sandbox) planHiding() error {
	rules := &s.spec.Hiding
	rules.MadeUp = map[string][]byte{}
	// An agent's own folder may be shared over the login that was made up for it.
	for name, text := range s.policy.Filesystem.Files {
		inHome, ok := strings.CutPrefix(name, "~/")
		for _, share := range s.spec.Judged() {
			rel, covered := tree.Within(path.Join(s.spec.Root.Home, inHome), share.Target)
			if filled := s.withPlaceholders(text); ok && covered && rel != "" && filled != text {
				rules.MadeUp[share.Source+"/"+rel] = []byte(filled)
			}
		}
	}
	if kinds.OwnKernel(s.policy.Isolation) || len(s.spec.Judged()) == 0 {
		return nil
	}
	hiding, err := overlay.OpenJudge(&s.spec)
	if err != nil {
		return err
	}
	defer hiding.Close()
	s.onClose(func() error { return store.RemoveTree(s.run.Path(coversDir)) })
	for i, share := range s.spec.Judged() {
		if info, err := os.Stat(share.Source); err != nil || !info.IsDir() {
			continue
		}
		if err := s.coverShare(share, hiding, strconv.Itoa(i)); err != nil {
			return err
		}
	}
	return nil
}

// coverShare searches a share for a wall that cannot judge each lookup.
func (s *Sandbox) coverShare(share *isolation.Share, hiding *judge.Judge, number string) error {
	outside := s.project() == "" || !isolation.Within(share.Source, s.project())
	skip := func(name string) bool {
		// Shared caches of packages are huge, and hold nothing of the user's.
		return slices.Contains(share.Masked, name) || outside && hide.IsPackage(share.Source+"/"+name)
	}
	survey, err := workspace.SurveyRoot(share.Source, hiding, skip, share.Guard)
	if err != nil {
		return err
	}
	share.Masked, share.Protected = append(share.Masked, survey.Closed...), survey.Protected
	var covers *overlay.Covers
	// The kernel refuses an overlay of a folder and one that lies in it.
	if share.Mode != isolation.WriteThrough && !isolation.Within(s.store.Dir(), share.Source) {
		share.Covers = path.Join(s.run.Path(coversDir), number)
		if covers, err = overlay.OpenCovers(share); err != nil {
			return err
		}
		defer covers.Close()
	}
	for _, name := range slices.Sorted(maps.Keys(survey.Withheld)) {
		verdict, file := survey.Withheld[name], share.Source+"/"+name
		switch {
		// Git would take a tracked file that is absent for a deleted one.
		case covers != nil && (verdict.Differs() || !hiding.IsCommitted(file)) && !s.isMountedOn(path.Join(share.Target, name)):
			if _, err := covers.Place(name, verdict); err != nil {
				return fmt.Errorf("hiding %s: %w; `glassroom doctor` checks the state folder", file, err)
			}
		case verdict.Differs():
			standIn := rootfs.File{Path: name, Data: verdict.Content}
			if info, err := os.Lstat(file); err == nil {
				standIn.Mode = info.Mode() & fs.ModePerm
			}
			share.StandIns = append(share.StandIns, standIn)
		default:
			share.Masked = append(share.Masked, name)
		}
	}
	slices.Sort(share.Masked)
	return nil
}

// isMountedOn reports whether another share needs a path to be there.
func (s *Sandbox) isMountedOn(target string) bool {
	return slices.ContainsFunc(s.spec.Shares, func(share isolation.Share) bool { return isolation.Within(share.Target, target) })
}
