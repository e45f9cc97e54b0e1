package workspace

import (
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/checkpoint"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// planSettling says what becomes of a live run's layer once the changes in done are applied.
func planSettling(r *Review, o ApplyOptions, done map[*Change]bool, record *journal.Record) {
	record.Settled = map[journal.Place]journal.Settling{}
	// While the user's checkout is not the run's, the project's files are not what the sandbox is to work on.
	diverted := slices.ContainsFunc(r.views, func(v *view) bool {
		for _, repo := range v.repos {
			if slices.ContainsFunc(repo.checkouts, func(c *Checkout) bool { return c.Stays != "" }) {
				return true
			}
		}
		return false
	})
	for _, v := range r.views {
		for _, c := range slices.Concat(v.changes, v.unchanged) {
			if v.inGitState(c.Path) || c.Skipped() || !done[c] && v.byPath[c.Path] == c || waits(c, o) {
				continue
			}
			record.Settled[journal.Place{Root: v.number, Path: c.Path}] = c.settling(diverted)
		}
	}
	misled := slices.ContainsFunc(r.Changes, func(c *Change) bool { return c.lacksCommit && !done[c] })
	for _, repo := range r.allRepos {
		if !diverted && !misled {
			repo.planSettling(record)
		}
	}
}

func (c *Change) settling(diverted bool) journal.Settling {
	v := c.view
	inGit := c.InGit || checkpoint.InGit(journal.Place{Root: v.number, Path: c.Path})
	switch {
	case inGit && strings.Contains("/"+c.Path, "/objects/") && c.New.Kind != tree.Dir, diverted && v.byPath[c.Path] != c:
		// The user's git may prune an object that the run's refs still need.
		return journal.Copied
	case c.Deleted():
		return journal.Followed
	case diverted, c.Conflict != "", v.inConflict(subpath.Parent(c.Path)):
		return journal.Restarted
	case c.mayBeWithheld():
		return journal.Restarted
	}
	return journal.Followed
}

// planSettling adds the repository, if the layer has its state and none of that is left over.
func (r *Repo) planSettling(record *journal.Record) {
	v := r.view
	git := journal.SettledGit{Marker: journal.Place{Root: v.number, Path: r.marker()}, Dirs: []string{r.Dir}, Follow: true}
	switch {
	case slices.Contains(record.Left, git.Marker), slices.Contains(record.Left, journal.Place{Root: v.number, Path: r.partMarker("")}):
		return
	case r.state != nil:
		git.Dirs = r.state.dirs
	case !r.New || v.upper.Kind(r.path("HEAD")) != tree.File:
		return
	}
	// The sandbox must not lose what the project does not get: a worktree of its own, its side of a conflict, or what it has staged.
	for _, c := range r.checkouts {
		git.Follow = git.Follow && !c.index.skipped && !c.index.unusable && (c.member == "" || c.at.host.head != "")
	}
	git.Follow = git.Follow && !slices.ContainsFunc(r.Refs, func(ref *Ref) bool { return ref.Conflict != "" })
	for place := range record.Settled {
		if place.Root == v.number && subpath.Within(place.Path, r.Dir) && r.isState(place.Path) {
			delete(record.Settled, place)
		}
	}
	record.SettledGit = append(record.SettledGit, git)
}

// sinceGitSettled returns the journals after the last that settled a repository. What those before it diverted has been taken up.
func sinceGitSettled(journals []*journal.Journal) []*journal.Journal {
	for i, j := range slices.Backward(journals) {
		if len(j.SettledGit) > 0 {
			return journals[i:]
		}
	}
	return journals
}

// resumeAfterLive picks up what the applies of a live run have left to the user.
func (v *view) resumeAfterLive(j *journal.Journal, reopenConflicts, mayBeDiverted bool) {
	v.appliedLive = true
	for place, beside := range j.Aside {
		if place.Root != v.number || v.project.Kind(beside) != tree.File {
			continue
		}
		if v.undecided[place.Path] = true; reopenConflicts {
			v.restart(place.Path, j.Bases[place])
			v.reopened[place.Path] = beside
		}
	}
	// Once the user has a file as the run committed it, the run's later edits count from there.
	for place, base := range j.Bases {
		if _, aside := j.Aside[place]; !aside && mayBeDiverted && place.Root == v.number && base.Mode != 0 {
			now, _ := v.project.Stat(place.Path)
			if baseFrom(place.Path, base).equals(v.project, place.Path, now) {
				v.restart(place.Path, base)
			}
		}
	}
}
