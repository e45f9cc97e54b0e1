package supervisor

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
)

// coversDir, in a run's folder, has each share's wall.Share.Covers while the run lasts.
const coversDir = "covers"

// coverShares is for a wall that cannot judge each lookup.
func (s *Sandbox) coverShares() error {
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

func (s *Sandbox) coverShare(share *wall.Share, hiding *judge.Judge, number string) error {
	outside := s.project() == "" || !subpath.Within(share.Source, s.project())
	skip := func(name string) bool {
		// Shared caches of packages are huge, and contain nothing of the user's.
		return slices.Contains(share.Masked, name) || outside && hide.IsPackage(share.Source+"/"+name)
	}
	survey, err := workspace.SurveyRoot(share.Source, hiding, skip, share.Guard)
	if err != nil {
		return err
	}
	share.Masked, share.Protected = append(share.Masked, survey.Closed...), survey.Protected
	var covers *overlay.Covers
	// The kernel refuses an overlay of a folder and one that lies in it.
	if share.Mode != wall.WriteThrough && !subpath.Within(s.store.Dir(), share.Source) {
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
		case verdict.Writable && share.Mode != wall.ReadOnly: // a mount would stop git, so it is only screened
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
	return slices.ContainsFunc(s.spec.Shares, func(share wall.Share) bool { return subpath.Within(share.Target, target) })
}
