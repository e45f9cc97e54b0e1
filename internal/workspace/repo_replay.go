package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/replay"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// maxReplayed bounds the commits of one branch that are replayed.
const maxReplayed = 1000

// line is commits that follow each other by their first parents, oldest first.
type line struct {
	commits []*gitfile.CommitInfo
	// start is the parent of the first, if it has one.
	start string
	// fixed is why they must keep their ids, if they must.
	fixed string
}

// lineTo returns the commits that lead to tip from the first that ends accepts.
func (r *Repo) lineTo(tip string, ends func(id string) bool, pinned map[string]string) (l line, err error) {
	for l.start = tip; l.start != "" && !ends(l.start); {
		commit, err := r.graph.Commit(l.start)
		if err != nil {
			return l, err
		}
		if l.fixed = cmp.Or(l.fixed, pinned[commit.ID]); r.known(commit.ID) {
			l.fixed = cmp.Or(l.fixed, "you have some of them on another branch")
		}
		if l.commits, l.start = append(l.commits, commit), commit.FirstParent(); len(l.commits) > maxReplayed {
			return l, fmt.Errorf("there are over %d", maxReplayed)
		}
	}
	slices.Reverse(l.commits)
	return l, nil
}

// replayOnUsers puts the run's commits on top of those that the user has made on the same branch.
func (r *Repo) replayOnUsers(ref *Ref, pinned map[string]string) error {
	if r.hash.IsID(ref.was) && !r.graph.From(ref.New).Has(ref.was) {
		return errors.New("it has rewritten history")
	}
	users := r.graph.From(ref.Old)
	l, err := r.lineTo(ref.New, func(id string) bool {
		return id == ref.was || r.hostObjects().Has(id) && (ref.was == gitfile.Unreadable || users.Has(id))
	}, pinned)
	if err != nil {
		return err
	}
	if repaired, err := r.repair(ref, &l); err != nil {
		return err
	} else if !repaired && l.start == ref.Old {
		ref.Conflict = ""
		return nil
	}
	return r.replay(ref, l, ref.Old)
}

// replayInPlace repairs the commits of a ref that only the run has moved, if they need that.
func (r *Repo) replayInPlace(ref *Ref, pinned map[string]string) error {
	if r.New || ref.Count == 0 || ref.Count > maxReplayed {
		return nil
	}
	l, err := r.lineTo(ref.New, r.known, pinned)
	if err != nil {
		return err
	}
	if repaired, err := r.repair(ref, &l); !repaired {
		return err
	}
	return r.replay(ref, l, l.start)
}

func (r *Repo) replay(ref *Ref, l line, onto string) error {
	if l.fixed != "" {
		return fmt.Errorf("they must keep their ids, since %s", l.fixed)
	}
	tip, err := r.mainCheckout().replayer().Commits(l.commits, onto)
	if err == nil {
		ref.Conflict, ref.Replayed, ref.to = "", true, tip
	}
	return err
}

func (c *Checkout) replayer() *replay.Replayer {
	return &replay.Replayer{
		Graph: c.repo.objects(),
		Merge: func(path string, versions merge.Versions) (merge.Result, error) {
			return c.repo.review.merger.Merge(versions, c.repo.review.views[0].git.mergeDriver(subpath.Join(c.dir, path)))
		},
		Seen: func(path string) ([]byte, bool) {
			file := c.change(path)
			if file == nil || !file.Base.is(tree.File) {
				return nil, false
			}
			data, err := file.Base.Read(merge.MaxFile)
			return data, err == nil
		},
	}
}
