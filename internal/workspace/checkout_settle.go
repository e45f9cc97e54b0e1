package workspace

import (
	"cmp"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// settle decides whether the checkout takes the run's state, stays, or waits for --risky.
func (c *Checkout) settle() {
	if c.at.run.head == "" || !c.repo.wants(c.indexName()) && !c.moves() {
		return
	}
	if c.to = c.at.host.commit; c.moves() {
		c.to = c.at.run.commit
		for _, ref := range []*Ref{c.head(), c.branch()} {
			if ref != nil && ref.Replayed {
				c.to = ref.to
			}
		}
	}
	why := ""
	if c.inUse() {
		why = c.whyStays()
	}
	if why == "" {
		why = c.mergeIndex()
	}
	if why != "" && !c.moves() {
		if len(c.index.paths) > 0 {
			c.repo.Notes = append(c.repo.Notes, "what the run staged is not staged, since "+why)
		}
		c.index.skipped = true
		return
	}
	if c.Stays = why; why != "" {
		for _, ref := range c.refs() {
			ref.conflict(why)
		}
	} else if c.inUse() {
		// Whatever the index has, `git stash` writes the files of HEAD, whose commit need not be new.
		files, _ := c.repo.diffCommits(c.at.host.commit, c.to) // the index could not be merged if this failed
		if held := c.heldAmong(files); held != "" {
			c.Held = "checking it out " + held
		}
		if unfinished, _ := c.operation(c.repo.refs.run); unfinished == "rebase" && c.moves() {
			c.Held = "the run is in the middle of a rebase, whose remaining steps can run commands"
		}
	}
	for _, ref := range append(c.refs(), c.branch()) {
		if ref != nil {
			c.Held = cmp.Or(ref.Held, c.Held)
		}
	}
	for _, ref := range c.refs() {
		ref.hold(c.Held)
	}
}

// whyStays says why the checkout cannot take the run's state. It is empty if it can.
func (c *Checkout) whyStays() string {
	at, head, branch := c.at, c.head(), c.branch()
	bothDetached := at.host.branch == "" && at.run.branch == ""
	unfinished, _ := c.operation(c.repo.refs.run)
	switch {
	case c.busy() != "":
		return "you are in the middle of a " + c.busy()
	case c.files == nil:
		return "it is checked out in " + c.path + ", which the run did not have"
	case at.host.head != at.run.head && !bothDetached && (head == nil || head.Conflict != ""):
		return "you are on " + at.host.String() + ", and the run was on " + at.run.String()
	case !c.moves():
		return ""
	case branch != nil && branch.Conflict != "":
		return branch.Conflict
	case unfinished != "" && c.to != at.run.commit, head == nil && branch == nil && at.host.commit != at.run.commit:
		return "you have committed, and the run is in the middle of a " + cmp.Or(unfinished, "merge")
	}
	for _, ref := range c.refs() {
		if ref.Conflict != "" {
			return ref.Conflict
		}
	}
	if head == nil || head.Old != head.was {
		return ""
	}
	return c.whyNoSwitch()
}

// whyNoSwitch is whyStays for a run that has gone to another branch or commit.
func (c *Checkout) whyNoSwitch() string {
	at, branch := c.at, c.branch()
	movedByUser := at.run.branch != "" && c.repo.refs.host.Value(at.run.branch) != at.run.commit
	if branch != nil {
		movedByUser = branch.Replayed && branch.Old != branch.was
	}
	switch {
	case at.host.commit != at.base.commit && at.host.commit != at.run.commit && at.base.commit != gitfile.Unreadable:
		return "you have committed on " + at.host.String() + ", and the run switched to " + at.run.String()
	case movedByUser:
		return "the run switched to " + at.run.String() + ", which you have changed since"
	case c.elsewhere() != nil:
		return "the run switched to " + at.run.String() + ", which is checked out in " + c.elsewhere().path
	}
	return ""
}

// elsewhere returns the other worktree in which the user has the run's branch, or nil.
func (c *Checkout) elsewhere() *Checkout {
	for _, other := range c.repo.checkouts {
		leaves := other.head() != nil && other.head().arrives()
		if other != c && other.inUse() && !leaves && c.at.run.branch != "" && other.hostBranch() == c.at.run.branch {
			return other
		}
	}
	return nil
}

// protectBranch keeps the branch that the user has checked out from changing under the checkout.
func (c *Checkout) protectBranch() {
	ref := c.repo.byName[c.hostBranch()]
	switch follows := c.Stays == "" && c.at.run.head != "" && (ref == c.branch() && c.at.host.head == c.at.run.head || c.head() != nil); {
	case ref == nil || !c.inUse():
	case follows:
		ref.hold(c.Held)
	case c.at.run.head == "" && c.at.base.head != "" && c.files != nil:
		ref.hold("it is checked out in " + c.path + ", a worktree that is being deleted")
	case ref.New == "":
		ref.Refused = "you have it checked out in " + c.path
	default:
		ref.conflict(cmp.Or(c.Stays, "you have it checked out in "+c.path))
	}
}
