package workspace

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Ref is a ref that a run made, moved or deleted.
type Ref struct {
	// Name is relative to the git folder: HEAD, or refs/heads/main.
	Name string `json:"name"`
	// Old is the project's value and New the run's: an id, "ref: " and a name, or empty for none.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
	// Commits are the newest of the Count commits that no ref of the project leads to.
	Commits []*Commit `json:"commits,omitempty"`
	Count   int       `json:"count,omitempty"`
	// Brings is all of them that no earlier ref of the repository has, newest first.
	Brings []*Commit `json:"-"`
	// Rewritten says that Old is not in the history of what takes its place.
	Rewritten bool `json:"rewritten,omitempty"`
	// Replayed says that the user has moved the branch too, and that the run's commits go on top.
	Replayed bool `json:"replayed,omitempty"`
	// Dropped are the stashes that the run has removed.
	Dropped []string `json:"dropped,omitempty"`

	// Each of these is a reason, as in a Change.
	Conflict string `json:"conflict,omitempty"`
	Held     string `json:"held,omitempty"`
	Refused  string `json:"refused,omitempty"`
	// Beside is the ref that gets New in a conflict.
	Beside string `json:"beside,omitempty"`

	// was is the value that the run began with, and to the one that the project is to get.
	was, to string
	// repaired, if set, stands in for New in a conflict. It ends the commits that Repo.repair has made on top of repairedFrom.
	repaired, repairedFrom string
	// stashes is the list that the project is to get, and tips are the commits that the ref brings.
	stashes []gitfile.LogEntry
	tips    []string
}

// checkoutRefs are the refs of each worktree. All but HEAD belong to a merge or the like that is not finished.
var checkoutRefs = []string{"HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "MERGE_AUTOSTASH"}

func isCheckoutRef(name string) bool {
	_, rest := gitfile.SplitWorktree(name)
	return slices.Contains(checkoutRefs, rest)
}

func isHead(name string) bool {
	_, rest := gitfile.SplitWorktree(name)
	return rest == "HEAD"
}

func isBranch(name string) bool { return strings.HasPrefix(name, "refs/heads/") }
func isRemote(name string) bool { return strings.HasPrefix(name, "refs/remotes/") }

// compareRefs finds the refs that the run has changed.
func (r *Repo) compareRefs() {
	var names []string
	for _, checkout := range r.checkouts {
		for _, name := range checkoutRefs {
			if checkout.at.run.head != "" {
				names = append(names, subpath.Join(checkout.member, name))
			}
		}
	}
	for _, name := range append(names, r.refs.run.MayDiffer(r.refs.base)...) {
		kind := r.view.upper.Kind(r.path(name))
		switch {
		case !r.wants(name) || kind == tree.Link || kind == tree.Special: // those are held or skipped, as files
		case name == gitfile.Stash:
			r.compareStashes()
		default:
			r.compareRef(name)
		}
	}
}

func (r *Repo) compareRef(name string) {
	ref := &Ref{Name: name, was: r.baseValue(name), New: r.refs.run.Value(name)}
	if ref.New == ref.was && ref.was != gitfile.Unreadable {
		return
	}
	if ref.Old, ref.to = r.refs.host.Value(name), ref.New; ref.New == ref.Old {
		return
	}
	_, valid := gitfile.ParseRef([]byte(ref.New), r.hash)
	if ref.New != "" && !valid || !isCheckoutRef(name) && !gitfile.ValidRefName(name) {
		r.refuse(name + " is not a valid ref")
		return
	}
	hostHas := !r.hash.IsID(ref.New) || r.hostObjects().Has(ref.New)
	switch written := r.view.upper.Kind(r.path(name)) == tree.File; {
	case ref.Old == ref.was:
	case ref.was == gitfile.Unreadable && hostHas && !written && (ref.New != "" || r.view.byPath[r.path(name)] == nil):
		return // the sandbox's packed-refs is merely older than the user's work
	case isRemote(name) && hostHas:
		return // both have fetched, and the user has all that the run got
	case ref.Old == "":
		ref.Conflict = conflictDeleted
	default:
		ref.Conflict = conflictEdited
	}
	if r.hash.IsID(ref.New) {
		ref.tips = []string{ref.New}
	}
	if strings.HasPrefix(name, "refs/replace/") {
		r.Held = "it changes the history that git shows"
	}
	r.addRef(ref)
}

// compareStashes gives the project's list of stashes what the run has added, and takes away what it has dropped.
func (r *Repo) compareStashes() {
	base, run, host := r.refs.base.Stashes(), r.refs.run.Stashes(), r.refs.host.Stashes()
	ids := func(list []gitfile.LogEntry) map[string]bool {
		set := map[string]bool{}
		for _, e := range list {
			set[e.New] = true
		}
		return set
	}
	inBase, inRun, inHost := ids(base), ids(run), ids(host)
	ref := &Ref{Name: gitfile.Stash, Old: r.refs.host.Value(gitfile.Stash)}
	for _, e := range host {
		if inBase[e.New] && !inRun[e.New] {
			ref.Dropped = append(ref.Dropped, e.New)
		} else {
			ref.stashes = append(ref.stashes, e)
		}
	}
	for _, e := range run {
		if !inBase[e.New] && !inHost[e.New] {
			ref.stashes, ref.tips = append(ref.stashes, e), append(ref.tips, e.New)
		}
	}
	for i := range ref.stashes {
		ref.stashes[i].Old, ref.New = ref.New, ref.stashes[i].New
	}
	if ref.was, ref.to = ref.Old, ref.New; len(ref.Dropped)+len(ref.tips) > 0 {
		r.addRef(ref)
	}
}

func (r *Repo) addRef(ref *Ref) { r.Refs, r.byName[ref.Name] = append(r.Refs, ref), ref }

// arrives reports whether the ref itself is to change in the project, unless it is held.
func (ref *Ref) arrives() bool { return ref.Conflict == "" && ref.Refused == "" }

// findClashes finds the new refs whose name would be both a file and a folder.
func (r *Repo) findClashes() {
	names := sync.OnceValue(r.refs.host.Names)
	for _, ref := range r.Refs {
		if ref.Old != "" || ref.New == "" || !ref.arrives() {
			continue
		}
		for _, other := range clashing(names(), ref.Name) {
			if gone := r.byName[other]; gone != nil && gone.New == "" && gone.arrives() {
				gone.hold(ref.Held)
				ref.hold(gone.Held)
			} else {
				ref.Conflict = "your " + other + " leaves no room for its name"
			}
		}
	}
}

// clashing returns those of some sorted names that lie above or below name.
func clashing(names []string, name string) (found []string) {
	for dir := subpath.Parent(name); dir != ""; dir = subpath.Parent(dir) {
		if _, taken := slices.BinarySearch(names, dir); taken {
			found = append(found, dir)
		}
	}
	for i, _ := slices.BinarySearch(names, name+"/"); i < len(names) && strings.HasPrefix(names[i], name+"/"); i++ {
		found = append(found, names[i])
	}
	return found
}

func (ref *Ref) hold(why string) { ref.Held = cmp.Or(ref.Held, why) }

// aside returns the value that Beside gets.
func (ref *Ref) aside() string { return cmp.Or(ref.repaired, ref.New) }

// nameBesides names the refs that keep the sandbox's side of conflicts.
func (r *Repo) nameBesides() {
	prefix := "glassroom-" + r.review.runID + "/"
	taken := map[string]bool{}
	for _, ref := range r.Refs {
		unfinished := isCheckoutRef(ref.Name) && !isHead(ref.Name)
		if ref.Conflict == "" || !r.hash.IsID(ref.New) || unfinished && ref.Count == 0 {
			continue
		}
		first := "refs/" + prefix + strings.TrimPrefix(ref.Name, "refs/")
		if isHead(ref.Name) {
			first = "refs/heads/" + prefix + strings.TrimSuffix(ref.Name, "HEAD") + "detached"
		} else if isBranch(ref.Name) {
			first = "refs/heads/" + prefix + strings.TrimPrefix(ref.Name, "refs/heads/")
		}
		if !gitfile.ValidRefName(first + "-99") {
			first = "refs/heads/" + prefix + ref.New
		}
		free := func(name string) bool {
			value := r.refs.host.Value(name)
			return !taken[name] && r.byName[name] == nil && (value == "" || value == ref.aside())
		}
		ref.Beside = first
		for n := 2; !free(ref.Beside); n++ {
			ref.Beside = first + "-" + strconv.Itoa(n)
		}
		taken[ref.Beside] = true
	}
}
