package workspace

import (
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

const maxRefFile = 8 << 10

// Ref is a ref that a run made, moved or deleted.
type Ref struct {
	// Name is relative to the git folder: HEAD, or refs/heads/main.
	Name string `json:"name"`
	// Old and New are an id, "ref: " and a name, or empty for none.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
	// Commits are the newest of the Count commits that the project lacks.
	Commits []Commit `json:"commits,omitempty"`
	Count   int      `json:"count,omitempty"`
	// Rewritten says that Old is not in the history of New.
	Rewritten bool `json:"rewritten,omitempty"`
	// Conflict is why the project's value stays.
	Conflict string `json:"conflict,omitempty"`

	loose tree.Entry // the project's file for it
	// repacked says that the user has rewritten packed-refs, which holds it.
	repacked bool
}

// Commit is a commit that a run made or fetched.
type Commit struct {
	ID      string `json:"id"`
	Subject string `json:"subject"`
}

// compareRefs finds the refs that the run moved by the times of the project's files.
func (r *Repo) compareRefs() {
	v := r.view
	file := r.path("packed-refs")
	data, _ := v.project.Read(file, gitfile.MaxIndex)
	var err error
	if r.hostPacked, err = gitfile.ParsePackedRefs(data, r.hash); err != nil {
		r.refuse("the project's " + err.Error())
		return
	}
	packed, names := r.hostPacked, slices.Collect(maps.Keys(r.refs))
	if r.packedChanged {
		if data, err = v.readNow(file, gitfile.MaxIndex); err == nil {
			packed, err = gitfile.ParsePackedRefs(data, r.hash)
		}
		if err != nil {
			r.refuse(err.Error())
			return
		}
		names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(packed)), maps.Keys(r.hostPacked))
	}
	packedFile, _ := v.project.Stat(file)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		c := r.refs[name]
		if c == nil && packed[name] == r.hostPacked[name] {
			continue
		}
		ref := &Ref{Name: name, Old: r.hostRef(name), New: packed[name]}
		ref.loose, _ = v.project.Stat(r.path(name))
		if v.now(r.path(name)).Kind == tree.File {
			data, _ := v.readNow(r.path(name), maxRefFile)
			var ok bool
			if ref.New, ok = gitfile.ParseRef(data, r.hash); !ok || !isHead(name) && !gitfile.ValidRefName(name) {
				r.refuse(name + " is not a valid ref")
				continue
			}
		}
		if ref.loose.Kind != tree.File {
			ref.repacked = ref.Old != "" && v.edited(file, packedFile)
		} else if v.edited(r.path(name), ref.loose) {
			ref.Conflict = conflictEdited
		}
		// The sandbox's packed-refs is merely older than the user's work.
		stale := (ref.Conflict != "" || ref.repacked) && (c == nil || c.Deleted() && ref.New != "") && (ref.New == "" || r.hostObjects().Has(ref.New))
		if ref.New == ref.Old || stale {
			continue
		}
		r.addRef(ref)
	}
}

func (r *Repo) addRef(ref *Ref) {
	if strings.HasPrefix(ref.Name, "refs/replace/") {
		r.Held = "it changes the history that git shows"
	}
	r.Refs = append(r.Refs, ref)
}

func isHead(name string) bool {
	_, rest := splitWorktree(name)
	return rest == "HEAD"
}

// hostRef returns the project's value of a ref.
func (r *Repo) hostRef(name string) string {
	if r.view.project.Kind(r.path(name)) != tree.File {
		return r.hostPacked[name]
	}
	data, _ := r.view.project.Read(r.path(name), maxRefFile)
	value, _ := gitfile.ParseRef(data, r.hash)
	return value
}

// settleRepacked decides whether the user moved a ref, or only packed it.
func (r *Repo) settleRepacked(ref *Ref) {
	log, _ := r.view.project.Read(r.path("logs/"+ref.Name), gitfile.MaxIndex)
	id, when, logged := gitfile.LastMove(log)
	start := r.view.started / 1e9
	switch {
	case logged && id == ref.Old && when < start:
	case (!logged || when <= start) && ref.New != "" && !ref.Rewritten:
		// Whatever happened, the user's commits are all kept.
	default:
		ref.Conflict = conflictEdited
	}
}

// checkoutConflicts reports whether a worktree's HEAD, or the branch that the
// sandbox had checked out there, stays as the user has it.
func (r *Repo) checkoutConflicts(member string) bool {
	if left, compared := r.leftAlone[member]; compared {
		return left
	}
	head := tree.Join(member, "HEAD")
	data, _ := r.view.readNow(r.path(head), maxRefFile)
	value, _ := gitfile.ParseRef(data, r.hash)
	return slices.ContainsFunc(r.Refs, func(ref *Ref) bool {
		return ref.Conflict != "" && (ref.Name == head || gitfile.SymbolicPrefix+ref.Name == value)
	})
}
