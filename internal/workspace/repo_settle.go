package workspace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// settleRepos works out what is to become of each ref and checkout.
func (r *Review) settleRepos() {
	// pinned has the commits that something else names, so that they must keep their ids.
	pinned := map[string]string{}
	for _, repo := range r.Repos {
		if f := repo.view.foldingOf(repo.Dir); f != nil && repo.New {
			repo.Folded = f.top
		}
		if repo.verify(); repo.Refused != "" {
			continue
		}
		for _, ref := range repo.Refs {
			if err := repo.describe(ref); err != nil {
				ref.hold("its commits cannot all be shown: " + err.Error())
			}
		}
		repo.addPinned(pinned)
	}
	for _, repo := range r.Repos {
		if repo.Refused == "" {
			repo.settle(pinned)
		}
	}
	r.Repos = slices.DeleteFunc(r.Repos, func(repo *Repo) bool {
		return len(repo.Refs)+len(repo.needed)+len(repo.Notes)+len(repo.Diverted())+repo.Staged == 0 && repo.Refused == ""
	})
}

func (r *Repo) addPinned(pinned map[string]string) {
	const recorded = "a repository around this one records them"
	for _, ref := range r.Refs {
		if isRemote(ref.Name) || strings.HasPrefix(ref.Name, "refs/tags/") {
			id, _, _ := r.graph.Peel(ref.New) // describe has held what cannot be read
			pinned[id] = ref.Name + " names one of them"
		}
	}
	for _, commit := range r.commits {
		for _, d := range commit.files {
			if d.After.Mode == gitfile.ModeSubmodule {
				pinned[d.After.ID] = recorded
			}
		}
	}
	for _, c := range r.checkouts {
		for _, path := range c.index.paths {
			if item, _ := c.index.run.At(path).Item(); item.Mode == gitfile.ModeSubmodule {
				pinned[item.ID] = recorded
			}
		}
	}
}

func (r *Repo) settle(pinned map[string]string) {
	for _, ref := range r.Refs {
		bothMoved := ref.Conflict == conflictEdited && r.hash.IsID(ref.Old)
		switch {
		case !r.hash.IsID(ref.New):
		case bothMoved && isRemote(ref.Name) && r.graph.From(ref.New).Has(ref.Old):
			ref.Conflict = "" // both have fetched, and the run got more
		case bothMoved && (isBranch(ref.Name) || isHead(ref.Name) && r.graph.From(ref.Old).Has(ref.was)):
			if err := r.replayOnUsers(ref, pinned); err != nil {
				ref.Conflict += ", and the run's commits cannot go on top: " + err.Error()
			}
		case ref.Conflict == "" && (isBranch(ref.Name) || isHead(ref.Name)):
			if err := r.replayInPlace(ref, pinned); err != nil {
				ref.Conflict = "the run's commits lack what you committed while it had the files, and cannot be repaired: " + err.Error()
			}
		}
		if isBranch(ref.Name) && ref.arrives() && r.hash.IsID(ref.Old) && r.hash.IsID(ref.to) {
			// A branch can bring a file by going to a commit that is not new.
			files, _ := r.diffCommits(ref.Old, ref.to) // describe has held what cannot be read
			if why := r.mainCheckout().heldAmong(files); why != "" {
				ref.hold("it " + why)
			}
		}
	}
	r.findClashes()
	r.holdLosses()
	for _, c := range r.checkouts {
		c.settle()
	}
	for _, c := range r.checkouts {
		c.protectBranch()
	}
	// A ref that was to make room may stay after all.
	r.findClashes()
	r.nameBesides()
	for _, ref := range r.Refs {
		moves := ref.arrives() && ref.Name != gitfile.Stash && r.hash.IsID(ref.Old) && r.hash.IsID(ref.to)
		ref.Rewritten = moves && !r.graph.From(ref.to).Has(ref.Old)
		if r.New && ref.Held != "" {
			r.Held = cmp.Or(r.Held, ref.Name+": "+ref.Held)
		}
	}
	for _, c := range r.checkouts {
		if r.New {
			r.Held = cmp.Or(r.Held, c.Held)
		}
	}
	for _, c := range r.checkouts {
		c.holdFiles()
	}
}

// holdLosses has a ref that gives up its commits wait for any held ref that was to keep them.
func (r *Repo) holdLosses() {
	for _, keeper := range r.Refs {
		if keeper.Held == "" || !r.hash.IsID(keeper.New) {
			continue
		}
		kept := r.graph.From(keeper.New)
		for _, ref := range r.Refs {
			if ref.Held == "" && isBranch(ref.Name) && r.hash.IsID(ref.Old) && ref.arrives() &&
				!r.graph.From(ref.to).Has(ref.Old) && kept.Has(ref.Old) {
				ref.hold("its commits go to " + keeper.Name + ", which is held back")
			}
		}
	}
}

// conflict has the project keep its value of a ref.
func (ref *Ref) conflict(why string) {
	if ref.Conflict == "" {
		ref.Conflict, ref.Replayed = why, false
	}
}
