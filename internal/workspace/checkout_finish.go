package workspace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Finish is a shell command that merges work which went to a branch.
type Finish struct {
	// Dir is the full path of the folder to run it in.
	Dir     string `json:"dir"`
	Command string `json:"command"`
	// After is what must be true first, if anything: "your rebase is done".
	After string `json:"after,omitempty"`
}

// finish returns the command that gives the user's checkout the run's commits. more says that files are left to apply after it.
func (c *Checkout) finish(more bool) Finish {
	r, tip, own := c.repo, c.tip(), c.at.run.branch
	target := branchWord(cmp.Or(tip.branch, tip.commit))
	// first is the commit that the checkout switches to, if it does.
	var steps []string
	first := ""
	switch {
	case tip.branch == "":
		first, steps = tip.commit, []string{"git switch --detach " + target}
	case tip.branch == own && c.elsewhere() == nil:
		first, steps = tip.commit, []string{"git switch " + target}
	case own != "" && own != c.hostBranch() && c.elsewhere() == nil && r.refs.host.Value(own) != "":
		first = r.refs.host.Value(own)
		steps = []string{"git switch " + branchWord(own), c.joinCommand(cmp.Or(c.branch(), &Ref{}), first, tip)}
	default:
		steps = []string{c.joinCommand(cmp.Or(c.branch(), c.head(), &Ref{}), c.at.host.commit, tip)}
	}
	way := c.clearWay(first, tip.commit)
	steps = slices.Concat(
		withPaths("git stash push -u -m "+plain.ShellWord("already in run "+r.review.runID), way.contained),
		withPaths("git add -f", way.same),
		steps, withPaths("git restore --source="+c.at.host.commit, way.untracked))
	if more {
		steps = append(steps, "glassroom apply "+r.review.runID)
	}
	finish := Finish{Dir: c.path, Command: strings.Join(steps, " && "), After: c.busyClause()}
	if way.blocked && finish.After == "" {
		finish.After = "you have committed or stashed your own changes"
	}
	return finish
}

// finishBranch is finish for a branch that the run has only committed on, and that the user now has checked out.
func (c *Checkout) finishBranch(ref *Ref) Finish {
	command := c.joinCommand(ref, ref.Old, position{branch: ref.Beside, commit: ref.aside()})
	return Finish{Dir: c.path, Command: command, After: c.busyClause()}
}

func (c *Checkout) busyClause() string {
	if c.busy() == "" {
		return ""
	}
	return "your " + c.busy() + " is done"
}

// branchWord names a branch in a command. The run chose the name, so it must not pass for an option.
func branchWord(ref string) string {
	if strings.HasPrefix(shortName(ref), "-") {
		return plain.ShellWord(ref)
	}
	return plain.ShellWord(shortName(ref))
}

func withPaths(command string, paths []string) []string {
	if len(paths) == 0 {
		return nil
	}
	command += " --"
	for _, path := range paths {
		// Git would take these for patterns.
		if strings.ContainsAny(path, `*?[\:`) {
			path = ":(literal)" + path
		}
		command += " " + plain.ShellWord(path)
	}
	return []string{command}
}

// joinCommand returns the git command that joins the run's commits on a ref, which end in tip, with those that end in onto.
func (c *Checkout) joinCommand(ref *Ref, onto string, tip position) string {
	r, start, target := c.repo, c.at.base.commit, branchWord(cmp.Or(tip.branch, tip.commit))
	if r.hash.IsID(ref.was) {
		start = ref.was
	}
	// A merge would bring back the commits that either side has rewritten.
	userKept := r.hash.IsID(start) && c.busy() != "rebase" && r.graph.From(onto).Has(start)
	switch {
	case ref.repairedFrom != "" && r.isLine(ref.repairedFrom, tip.commit):
		return "git cherry-pick " + ref.repairedFrom[:12] + ".." + target
	case start == "":
		return "git merge --ff --autostash --allow-unrelated-histories " + target
	case !userKept && r.isLine(start, tip.commit):
		return "git cherry-pick " + start[:12] + ".." + target
	case userKept && start == ref.was && !r.graph.From(tip.commit).Has(start):
		return "git rebase --autostash --onto " + target + " " + start[:12]
	}
	return "git merge --ff --autostash " + target
}

// isLine reports whether commits lead from start to tip one by one, with no merge.
func (r *Repo) isLine(start, tip string) bool {
	for range maxReplayed {
		commit, err := r.graph.Commit(tip)
		if err != nil || len(commit.Parents) != 1 {
			return false
		}
		if tip = commit.Parents[0]; tip == start {
			return true
		}
	}
	return false
}

// way is the user's files that git would not change, or would change wrongly, on its way to the run's commits.
type way struct {
	// same are not committed, and just as the run has committed them. Git wants them staged all the same.
	same []string
	// contained have uncommitted edits, which the run has built on and committed.
	contained []string
	// untracked are those that the run has taken out of git, but kept.
	untracked []string
	// blocked says that git will not switch, for edits of the user's that the run never had.
	blocked bool
}

// clearWay looks at the files that change on the way to tip. first is where a switch goes before that, if any does.
func (c *Checkout) clearWay(first, tip string) (w way) {
	r := c.repo
	differences := func(to string) map[string]gitfile.Difference {
		byPath := map[string]gitfile.Difference{}
		files, _ := r.diffCommits(c.at.host.commit, to) // git will say what it cannot read
		for _, d := range files {
			byPath[d.Path] = d
		}
		return byPath
	}
	edited := func(d gitfile.Difference) bool {
		staged, _ := c.index.host.At(d.Path).Item()
		return !r.isAlike(c.hostVersion(d.Path), d.Before) || c.index.read && staged != d.Before
	}
	own, _ := r.diffCommits(c.at.base.commit, c.at.run.commit)
	toTip, cleared := differences(tip), map[string]bool{}
	for _, committed := range own {
		d, changes := toTip[committed.Path]
		has, file := c.hostVersion(d.Path), c.change(d.Path)
		switch {
		case !changes || has.Kind == tree.None || has.Kind == tree.Dir:
		case !edited(d):
			if d.After.ID == "" && file == nil && r.isAlike(has, committed.Before) {
				w.untracked = append(w.untracked, d.Path)
			}
		case r.isAlike(has, d.After) && (first == "" || first == tip):
			w.same, cleared[d.Path] = append(w.same, d.Path), true
		case r.isAlike(has, d.After) || file != nil && file.Conflict == "" && file.Merged == "":
			w.contained, cleared[d.Path] = append(w.contained, d.Path), true
		case d.Before.ID == "" && first == "":
			w.same = append(w.same, d.Path) // so that the merge puts it aside, and does not refuse
		}
	}
	if first != "" {
		for path, d := range differences(first) {
			w.blocked = w.blocked || !cleared[path] && edited(d)
		}
	}
	return w
}
