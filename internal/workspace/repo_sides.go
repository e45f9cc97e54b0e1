package workspace

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

const (
	conflictCommitted  = "you moved your branch after the run began"
	conflictCheckedOut = "you have it checked out, and the run had not"
	conflictBranch     = "the branch that it names is not as the run had it"
)

// unreadable is the value of a ref whose file cannot be read or was not kept.
const unreadable = "?"

// refSide is a repository's refs as the run began with them, as it left them,
// or as the project has them now.
type refSide struct {
	// loose returns a file of the git folder. found is false if there is none.
	loose  func(name string, limit int64) (data []byte, found bool, err error)
	packed map[string]string
	hash   gitfile.Hash
}

// value returns what a ref holds, valid or not. It is empty if there is no such ref.
func (s *refSide) value(name string) string {
	data, found, err := s.loose(name, maxRefFile)
	if !found {
		return s.packed[name]
	}
	if value, _ := gitfile.ParseRef(data, s.hash); err == nil && value != "" {
		return value
	}
	return unreadable
}

// checkout is the HEAD of a worktree, and the commit that it comes to.
type checkout struct{ head, commit string }

func (s *refSide) checkout(member string) checkout {
	head := s.value(tree.Join(member, "HEAD"))
	if branch, symbolic := strings.CutPrefix(head, gitfile.SymbolicPrefix); symbolic && gitfile.ValidRefName(branch) {
		return checkout{head, s.value(branch)}
	}
	return checkout{head, head}
}

func (r *Repo) newSide(loose func(name string, limit int64) ([]byte, bool, error)) (*refSide, error) {
	side := &refSide{loose: loose, hash: r.hash}
	data, _, err := loose("packed-refs", gitfile.MaxIndex)
	if err == nil {
		side.packed, err = gitfile.ParsePackedRefs(data, r.hash)
	}
	return side, err
}

func (r *Repo) filesOf(t *tree.Tree) func(string, int64) ([]byte, bool, error) {
	return func(name string, limit int64) ([]byte, bool, error) {
		if t.Kind(r.path(name)) != tree.File {
			return nil, false, nil
		}
		data, err := t.Read(r.path(name), limit)
		return data, true, err
	}
}

// baseFile reads a file of the git folder as the run began with it.
func (r *Repo) baseFile(name string, limit int64) (data []byte, found bool, err error) {
	base := r.view.bases[r.path(name)]
	if !base.is(tree.File) {
		return nil, false, nil
	}
	if data, err = base.Read(limit); errors.Is(err, ErrBaseNotKept) {
		if now, _ := r.view.project.Stat(r.path(name)); base.stamps(now) {
			data, err = r.view.project.Read(r.path(name), limit)
		}
	}
	return data, true, err
}

// compareSides finds the refs that the run moved, in a repository whose state is
// in the layer. It returns false if the layer does not say what they were.
func (r *Repo) compareSides() bool {
	base, err := r.newSide(r.baseFile)
	if err != nil {
		return false
	}
	host, err := r.newSide(r.filesOf(r.view.project))
	if err != nil {
		r.refuse("the project's " + err.Error())
		return true
	}
	run, err := r.newSide(r.filesOf(r.view.upper))
	if err != nil {
		r.refuse(err.Error())
		return true
	}
	r.hostPacked, r.baseRefs, r.runRefs, r.hostRefs = host.packed, base, run, host
	if !r.view.wanted(r.marker()) {
		return true
	}
	for _, name := range r.touchedRefs() {
		r.compareRef(name)
	}
	for _, member := range r.members() {
		r.compareCheckout(member)
	}
	return true
}

// touchedRefs returns the refs that may not be as the run found them.
func (r *Repo) touchedRefs() []string {
	names := slices.Collect(maps.Keys(r.refs))
	for _, packed := range []map[string]string{r.baseRefs.packed, r.runRefs.packed} {
		for name := range packed {
			if r.baseRefs.packed[name] != r.runRefs.packed[name] {
				names = append(names, name)
			}
		}
	}
	// The user may have packed a ref whose file the run removed.
	for path, base := range r.view.bases {
		name, _ := tree.Within(path, r.Dir)
		if base.Kind == tree.File && gitfile.ValidRefName(name) && r.view.upper.Kind(path) != tree.File {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (r *Repo) compareRef(name string) {
	if kind := r.view.upper.Kind(r.path(name)); kind == tree.Link || kind == tree.Special {
		return // it is held or skipped, as a file
	}
	was := r.baseRefs.value(name)
	ref := &Ref{Name: name, Old: r.hostRefs.value(name), New: r.runRefs.value(name)}
	if ref.New == was && was != unreadable || ref.New == ref.Old {
		return
	}
	if _, ok := gitfile.ParseRef([]byte(ref.New), r.hash); ref.New != "" && (!ok || !isHead(name) && !gitfile.ValidRefName(name)) {
		r.refuse(name + " is not a valid ref")
		return
	}
	ref.loose, _ = r.view.project.Stat(r.path(name))
	switch {
	case ref.Old == was:
	case isRemote(name) && (!r.hash.IsID(ref.New) || r.hostObjects().Has(ref.New)):
		return // both have fetched, and the user has all that the run got
	case ref.Old == "":
		ref.Conflict = conflictDeleted
	default:
		ref.Conflict = conflictEdited
	}
	r.addRef(ref)
}

func isRemote(name string) bool { return strings.HasPrefix(name, "refs/remotes/") }

func (r *Repo) ref(name string) *Ref {
	if i := slices.IndexFunc(r.Refs, func(ref *Ref) bool { return ref.Name == name }); i >= 0 {
		return r.Refs[i]
	}
	return nil
}

// branchOf returns the run's move of the branch that a HEAD names, or nil.
func (r *Repo) branchOf(c checkout) *Ref {
	return r.ref(strings.TrimPrefix(c.head, gitfile.SymbolicPrefix))
}

// compareCheckout keeps a worktree's HEAD, branch and index in step. An index
// under another commit than its own stages the reversal of what lies between.
func (r *Repo) compareCheckout(member string) {
	base, run, host := r.baseRefs.checkout(member), r.runRefs.checkout(member), r.hostRefs.checkout(member)
	head, branch := r.ref(tree.Join(member, "HEAD")), r.branchOf(run)
	if head != nil && head.Conflict == "" {
		name, symbolic := strings.CutPrefix(run.head, gitfile.SymbolicPrefix)
		switch {
		case host.commit != base.commit && host.commit != run.commit:
			head.Conflict = conflictCommitted
		case branch != nil && branch.Conflict != "", branch == nil && symbolic && r.hostRefs.value(name) != run.commit:
			head.Conflict = conflictBranch
		}
	}
	stays := head == nil || head.Conflict != ""
	if ref := r.branchOf(host); ref != nil && stays && host.head != run.head {
		ref.Conflict = cmp.Or(ref.Conflict, conflictCheckedOut)
	}
	switched := head == nil && host.head != run.head && run != base
	if switched && host.head != "" {
		r.Notes = append(r.Notes, "you have switched away from "+strings.TrimPrefix(run.head, gitfile.SymbolicPrefix)+
			", where the run's commits go; its files are not staged")
	}
	r.leftAlone[member] = switched || head != nil && stays || branch != nil && branch.Conflict != ""
}
