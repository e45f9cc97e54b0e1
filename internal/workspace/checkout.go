package workspace

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// Checkout is one worktree of a repository. Its HEAD, branch, index and files must
// agree, so they take the run's state together or stay together as the user has them.
// An index under another commit than its own stages the reversal of what lies between.
type Checkout struct {
	// Stays is why the user's checkout is left alone, and Branch is then where the run's work goes.
	Stays, Branch string
	// Held is why it waits for --risky.
	Held string

	repo   *Repo
	member string // its folder in the git folder: empty, or worktrees/NAME
	// path is the full path of its files, if it has any. If they are in the
	// project, files is the project's view and dir is where they are in it.
	path  string
	files *view
	dir   string

	at sides[position]
	// to is the commit that it is to come to.
	to    string
	index checkoutIndex
	// earlier says that it was an earlier apply that left it alone.
	earlier     bool
	userCommits *[]gitfile.Difference
	visited     []visit
}

// position is a HEAD, the branch that it names, if any, and the commit that it comes to. That is empty on a branch with no commits.
type position struct{ head, branch, commit string }

func (p position) String() string { return cmp.Or(shortName(p.branch), "a detached HEAD") }

func shortName(ref string) string { return strings.TrimPrefix(ref, "refs/heads/") }

func positionIn(value func(name string) string, member string) position {
	p := position{head: value(subpath.Join(member, "HEAD"))}
	p.branch, p.commit = gitfile.Follow(p.head, value)
	return p
}

// findCheckouts lists the worktrees that the project or the run has.
func (r *Repo) findCheckouts() {
	if r.checkouts != nil {
		return
	}
	onHost, _ := r.view.project.List(r.path("worktrees"))
	inRun, _ := r.view.upper.List(r.path("worktrees"))
	members := []string{""}
	for _, name := range slices.Concat(onHost, inRun[:min(len(inRun), maxWorktrees)]) {
		members = append(members, "worktrees/"+name)
	}
	slices.Sort(members)
	project := r.review.views[0]
	for _, member := range slices.Compact(members) {
		c := &Checkout{repo: r, member: member, path: r.workTree(member)}
		c.at = sides[position]{positionIn(r.baseValue, member), positionIn(r.refs.run.Value, member), positionIn(r.refs.host.Value, member)}
		if dir, inside := subpath.Rel(c.path, project.Path); inside {
			c.files, c.dir = project, dir
		}
		r.checkouts = append(r.checkouts, c)
	}
}

// mainCheckout returns the worktree by whose place in the project the repository's commits are judged and named.
func (r *Repo) mainCheckout() *Checkout {
	return r.checkouts[max(slices.IndexFunc(r.checkouts, func(c *Checkout) bool { return c.files != nil }), 0)]
}

// workTree returns the full path of a worktree's files, or nothing if there are none.
func (r *Repo) workTree(member string) string {
	// Git does not know where a worktree is that was moved by hand.
	if top := r.review.views[0].git.around(""); top.own == subpath.Join(r.Abs(), member) && top.own != top.common {
		return r.review.views[0].Path
	}
	if member != "" {
		data, _ := r.view.project.Read(r.path(member+"/gitdir"), maxSmallFile)
		if len(data) == 0 {
			return ""
		}
		return filepath.Dir(filepath.Clean(under(subpath.Join(r.Abs(), member), string(bytes.TrimSpace(data)))))
	}
	config := slices.Concat(r.config, readConfig(r.view.project, r.path("config.worktree")))
	if path := config.Get("core.worktree"); path != "" {
		return filepath.Clean(under(r.Abs(), path))
	}
	if dir, name := subpath.Split(r.Abs()); name == ".git" && config.Get("core.bare") != "true" {
		return dir
	}
	return ""
}

// isUnsharedWorktree reports whether the host has a worktree whose files no sandbox could see.
// Git inside takes it for one that was removed, and prunes it.
func (r *Repo) isUnsharedWorktree(member string) bool {
	path := r.workTree(member)
	_, err := os.Lstat(path + "/.git")
	return path != "" && err == nil && !subpath.Within(path, r.review.views[0].Path)
}

// operations are the files by which git knows that it is in the middle of something.
var operations = []struct {
	name  string
	files []string
}{
	{"rebase", []string{"rebase-merge/head-name", "rebase-merge/done", "rebase-apply/next", "rebase-apply/head-name"}},
	{"merge", []string{"MERGE_HEAD"}},
	{"cherry-pick", []string{"CHERRY_PICK_HEAD", "sequencer/todo"}},
	{"revert", []string{"REVERT_HEAD"}},
	{"bisection", []string{"BISECT_LOG"}},
}

// operation returns what one side is in the middle of, and a text that changes with each of its steps.
func (c *Checkout) operation(side *gitfile.Refs) (name, state string) {
	for _, op := range operations {
		for _, file := range op.files {
			file = subpath.Join(c.member, file)
			data, found, err := side.Read(file, maxSmallFile)
			if isCheckoutRef(file) {
				data = []byte(side.Value(file))
				found = len(data) > 0
			}
			if found {
				name, state = cmp.Or(name, op.name), state+file+string(data)
			}
			if err != nil {
				state += gitfile.Unreadable
			}
		}
	}
	return name, state
}

// busy returns what the user is in the middle of, unless the run began at that very step.
func (c *Checkout) busy() string {
	name, now := c.operation(c.repo.refs.host)
	if _, was := c.operation(c.repo.refs.base); was == now {
		return ""
	}
	return name
}

// ended returns what the user is in the middle of, if the run has finished or aborted it.
func (c *Checkout) ended() string {
	name, _ := c.operation(c.repo.refs.host)
	if name == "" || c.busy() != "" || c.at.run.head == "" || !c.repo.wants(c.indexName()) {
		return ""
	}
	if still, _ := c.operation(c.repo.refs.run); still == name {
		return ""
	}
	return name
}

// hostBranch returns the branch that the user has checked out, or is rebasing or bisecting.
func (c *Checkout) hostBranch() string {
	name := c.at.host.branch
	for _, file := range []string{"rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"} {
		if data, found, _ := c.repo.refs.host.Read(subpath.Join(c.member, file), gitfile.MaxRefFile); found && name == "" {
			name = "refs/heads/" + shortName(string(bytes.TrimSpace(data)))
		}
	}
	return name
}

// refs returns the run's changes to the worktree's own refs.
func (c *Checkout) refs() (refs []*Ref) {
	for _, name := range checkoutRefs {
		if ref := c.repo.byName[subpath.Join(c.member, name)]; ref != nil {
			refs = append(refs, ref)
		}
	}
	return refs
}

func (c *Checkout) head() *Ref   { return c.repo.byName[subpath.Join(c.member, "HEAD")] }
func (c *Checkout) branch() *Ref { return c.repo.byName[c.at.run.branch] }

// indexName stands for the checkout among the parts of a repository that an apply leaves over.
func (c *Checkout) indexName() string { return subpath.Join(c.member, "index") }

// moves reports whether the run has taken the checkout to another commit or branch, or into a merge.
func (c *Checkout) moves() bool { return len(c.refs()) > 0 || c.branch() != nil }

// inUse reports whether the user has files checked out that could fall out of step.
func (c *Checkout) inUse() bool { return c.path != "" && c.at.host.head != "" }
