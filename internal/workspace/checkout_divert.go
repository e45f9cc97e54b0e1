package workspace

import (
	"cmp"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
)

// Diverted returns the checkouts that stay as the user has them, although the run has moved them.
func (r *Repo) Diverted() (diverted []*Checkout) {
	for _, c := range r.checkouts {
		if c.Stays != "" && !c.earlier {
			diverted = append(diverted, c)
		}
	}
	return diverted
}

// Name returns the checkout's HEAD, as a notice names it.
func (c *Checkout) Name() string { return c.repo.Name() + " " + subpath.Join(c.member, "HEAD") }

// Reported says that the conflict of a ref already tells why the checkout stays.
func (c *Checkout) Reported() bool {
	return c.head() != nil || c.branch() != nil && c.branch().Conflict != ""
}

// ownFiles returns the run's changes to the checkout's files, less those in repositories and worktrees within it.
func (c *Checkout) ownFiles() (files []*Change) {
	for _, file := range c.repo.review.Changes {
		if file.view == c.files && !file.InGit && file.Path != c.dir && subpath.Within(file.Path, c.dir) &&
			c.files.git.around(subpath.Parent(file.Path)).dir == c.dir {
			files = append(files, file)
		}
	}
	return files
}

// holdFiles keeps the run's files out of a checkout that is not going to be the run's.
func (c *Checkout) holdFiles() {
	r := c.repo
	c.Held = cmp.Or(r.Held, c.Held)
	if !c.inUse() || c.earlier || c.Stays == "" && (c.Held == "" || c.head() == nil) {
		return
	}
	why := "it goes with the branch that is held back"
	if c.Stays != "" {
		tip := c.tip()
		c.Branch = cmp.Or(tip.branch, tip.commit)
		why = "it is not committed, and waits until you have switched to or merged " + shortName(c.Branch)
	}
	for _, file := range c.ownFiles() {
		file.checkout, file.Waits = c, why
		if c.Stays != "" && !file.isFolder() && file.Refused == "" {
			if item, committed := c.runItem(file); committed && r.isAlike(file.newVersion(), item) {
				file.onBranch, file.Waits = true, "it arrives on "+shortName(c.Branch)
			}
		}
	}
	for _, file := range r.review.Changes {
		// The run's unfinished rebase must not land in the user's checkout.
		if rel, inside := subpath.Rel(file.Path, r.Dir); inside && file.view == r.view && c.Stays != "" && r.isState(file.Path) {
			if member, _ := gitfile.SplitWorktree(rel); member == c.member {
				file.Refused = "your checkout is left alone"
			}
		}
	}
}

// tip returns where the run's last commit is to be found in the project.
func (c *Checkout) tip() position {
	for _, ref := range []*Ref{c.branch(), c.head()} {
		if ref != nil && ref.Beside != "" {
			return position{branch: ref.Beside, commit: ref.aside()}
		}
	}
	if ref := c.branch(); ref != nil {
		return position{branch: c.at.run.branch, commit: ref.to}
	}
	if now := c.repo.refs.host.Value(c.at.run.branch); c.at.run.branch != "" && (now != "" || c.at.run.commit == "") {
		return position{branch: c.at.run.branch, commit: now}
	}
	return position{commit: c.at.run.commit}
}

// runItem returns what the run's last commit has for a file, and whether that is the run's doing.
func (c *Checkout) runItem(file *Change) (item gitfile.Item, committed bool) {
	path, _ := subpath.Rel(file.Path, c.dir)
	item, err := c.repo.graph.LeafOf(c.at.run.commit, path)
	was, _ := c.repo.graph.LeafOf(c.at.base.commit, path) // if it is not known, all that is committed counts
	return item, err == nil && item != was
}

func (c *Checkout) diversion() journal.Diversion {
	own := c.at.run.branch
	if own == "" || c.repo.refs.host.Value(own) == "" && c.tip().branch != own {
		own = c.hostBranch()
	}
	d := journal.Diversion{
		GitDir: journal.Place{Root: c.repo.view.number, Path: c.repo.Dir}, Worktree: c.member,
		Tip: c.tip().commit, On: c.Branch, Branch: own,
	}
	if d.From = c.repo.refs.host.Value(own); own == "" {
		d.From = c.at.host.commit
	}
	return d
}

// waitForEarlier keeps what an earlier apply left over out of a checkout that has yet to merge the run's commits.
func (r *Review) waitForEarlier(journals []*journal.Journal) {
	for _, j := range sinceGitSettled(journals) {
		for _, d := range j.Diverted {
			live := j.Checkpoint != 0
			if len(r.Changes) == 0 && (!live || len(r.Repos) == 0) {
				return
			}
			repo := r.views[d.GitDir.Root].repo(d.GitDir.Path, r)
			if !repo.openSides() {
				continue
			}
			repo.findCheckouts()
			i := slices.IndexFunc(repo.checkouts, func(c *Checkout) bool { return c.member == d.Worktree })
			// What a live run has committed is still compared with its first base, and so is judged afresh.
			if i >= 0 && (!live || !repo.checkouts[i].moves()) {
				repo.checkouts[i].waitFor(d)
			}
		}
	}
}

func (c *Checkout) waitFor(d journal.Diversion) {
	host := c.at.host
	operation, _ := c.operation(c.repo.refs.host)
	// Commits that were picked have other ids, so a branch that has moved counts too.
	taken := host.branch == d.Branch && host.commit != d.From || c.repo.objects().From(host.commit).Has(d.Tip)
	if taken && operation == "" {
		if index, _ := c.indexIn(c.repo.refs.host); slices.ContainsFunc(index, gitfile.IndexEntry.Unmerged) {
			operation = "conflict"
		}
	}
	if taken && operation == "" {
		return
	}
	c.Stays, c.earlier = "you have yet to merge the run's commits from "+shortName(d.On), true
	if operation != "" {
		c.Stays = "you are in the middle of a " + operation
	}
	for _, file := range c.ownFiles() {
		file.checkout, file.Waits = c, c.Stays
	}
}
