package workspace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Finish is a shell command that takes up work which went to a branch.
type Finish struct {
	// Dir is the full path of the folder to run it in.
	Dir     string `json:"dir"`
	Command string `json:"command"`
	// After is the user's merge, rebase or the like that must end first, if any.
	After string `json:"after,omitempty"`
}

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
func (c *Checkout) Name() string { return c.repo.Name() + " " + tree.Join(c.member, "HEAD") }

// Reported says that the conflict of a ref already tells why the checkout stays.
func (c *Checkout) Reported() bool {
	return c.head() != nil || c.branch() != nil && c.branch().Conflict != ""
}

// ownFiles returns the run's changes to the checkout's files, less those in repositories and worktrees within it.
func (c *Checkout) ownFiles() (files []*Change) {
	for _, file := range c.repo.review.Changes {
		if file.view == c.files && !file.InGit && file.Path != c.dir && within(file.Path, c.dir) &&
			c.files.git.around(tree.Parent(file.Path)).dir == c.dir {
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
		why = "it is not committed, and waits until you have taken up " + shortName(c.Branch)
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
		if rel, inside := tree.Within(file.Path, r.Dir); inside && file.view == r.view && c.Stays != "" && r.isState(file.Path) {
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
	g := c.repo.graph
	path, _ := tree.Within(file.Path, c.dir)
	run, err1 := g.TreeOf(c.at.run.commit)
	item, err2 := g.Leaf(run, path)
	base, _ := g.TreeOf(c.at.base.commit) // if it is not known, all that is committed counts
	was, _ := g.Leaf(base, path)
	return item, cmp.Or(err1, err2) == nil && item != was
}

// finish returns the command that gives the user's checkout the run's commits. more says that files are left to apply after it.
func (c *Checkout) finish(more bool) Finish {
	r, tip := c.repo, c.tip()
	target := branchWord(cmp.Or(tip.branch, tip.commit))
	steps, edited := c.addInTheWay()
	switchTo := func(word string) string {
		if edited {
			// This only switches. Unlike `git switch`, it carries any uncommitted work along.
			return "git rebase --autostash " + word + " " + word
		}
		return "git switch " + word
	}
	own := c.at.run.branch
	canSwitch := own != "" && own != c.hostBranch() && c.elsewhere() == nil && r.refs.host.Value(own) != ""
	switch {
	case tip.branch == "" && !edited:
		steps = append(steps, "git switch --detach "+target)
	case tip.branch == "" || tip.branch == own && c.elsewhere() == nil:
		steps = append(steps, switchTo(target))
	case canSwitch:
		steps = append(steps, switchTo(branchWord(own)), c.takeUp(r.refs.host.Value(own), target))
	default:
		steps = append(steps, c.takeUp(c.at.host.commit, target))
	}
	if more {
		steps = append(steps, "glassroom apply "+r.review.runID)
	}
	return Finish{Dir: c.path, Command: strings.Join(steps, " && "), After: c.busy()}
}

// branchWord names a branch in a command. The run chose the name, so it must not pass for an option.
func branchWord(ref string) string {
	if strings.HasPrefix(shortName(ref), "-") {
		return plain.ShellWord(ref)
	}
	return plain.ShellWord(shortName(ref))
}

// takeUp returns the git command that adds the run's commits to those that end in onto.
func (c *Checkout) takeUp(onto, target string) string {
	g, start := c.repo.graph, c.at.base.commit
	if ref := c.branch(); ref != nil && ref.was != "" {
		start = ref.was
	}
	mended := cmp.Or(c.branch(), c.head(), &Ref{}).mendedFrom
	switch {
	case mended != "" && c.isLine(mended):
		return "git cherry-pick " + mended[:12] + ".." + target
	case start == "":
		return "git merge --autostash --allow-unrelated-histories " + target
	case c.repo.hash.IsID(start) && (c.busy() == "rebase" || !g.From(onto).Has(start)) && c.isLine(start):
		// A merge would bring back the commits that the user has rewritten.
		return "git cherry-pick " + start[:12] + ".." + target
	}
	return "git merge --autostash " + target
}

// isLine reports whether the run's commits follow start one by one, with no merge.
func (c *Checkout) isLine(start string) bool {
	id := c.tip().commit
	for range maxReplayed {
		commit, err := c.repo.graph.Commit(id)
		if err != nil || len(commit.Parents) != 1 {
			return false
		}
		if id = commit.Parents[0]; id == start {
			return true
		}
	}
	return false
}

// addInTheWay returns the command, if any is needed, that stages the user's own files which the run has
// committed: git would not write over them otherwise, even with the same content. edited says that the user
// has uncommitted work in a file that the run's commits, or the way to them, would change.
func (c *Checkout) addInTheWay() (steps []string, edited bool) {
	const mostNamed = 30
	r := c.repo
	// Git will say what it cannot read.
	files, _ := r.diffCommits(c.at.host.commit, c.tip().commit)
	if own := r.refs.host.Value(c.at.run.branch); c.tip().branch != c.at.run.branch && own != "" {
		between, _ := r.diffCommits(c.at.host.commit, own)
		files = append(files, between...)
	}
	var words []string
	for _, d := range files {
		has := c.hostVersion(d.Path)
		staged, _ := c.index.host.At(d.Path).Item()
		if r.isAlike(has, d.Before) && (staged == d.Before || !c.index.read) {
			continue
		}
		same := d.After.ID != "" && r.isAlike(has, d.After)
		if edited = edited || !same || c.tip().branch != c.at.run.branch; same || d.Before.ID == "" && has.Kind != tree.None {
			words = append(words, plain.ShellWord(d.Path))
		}
	}
	slices.Sort(words)
	if words = slices.Compact(words); len(words) > mostNamed {
		steps = []string{"git add -A"}
	} else if len(words) > 0 {
		steps = []string{"git add -f -- " + strings.Join(words, " ")}
	}
	return steps, edited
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

// waitForEarlier keeps what an earlier apply left over out of a checkout that has yet to take up the run's commits.
func (r *Review) waitForEarlier(journals []*journal.Journal) {
	for _, j := range journals {
		for _, d := range j.Diverted {
			if len(r.Changes) == 0 {
				return
			}
			repo := r.views[d.GitDir.Root].repo(d.GitDir.Path, r)
			if !repo.openSides() {
				continue
			}
			repo.findCheckouts()
			if i := slices.IndexFunc(repo.checkouts, func(c *Checkout) bool { return c.member == d.Worktree }); i >= 0 {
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
		return
	}
	c.Stays, c.earlier = "you have yet to take up the run's commits from "+shortName(d.On), true
	if operation != "" {
		c.Stays = "you are in the middle of a " + operation
	}
	for _, file := range c.ownFiles() {
		file.checkout, file.Waits = c, c.Stays
	}
}
