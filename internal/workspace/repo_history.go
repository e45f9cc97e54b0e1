package workspace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

const (
	maxListedCommits = 20
	maxSubject       = 200
)

// Commit is a commit that a run made or fetched.
type Commit struct {
	ID      string `json:"id"`
	Subject string `json:"subject"`

	repo *Repo
	// files is what it changes. Of a merge, that is what differs from every parent.
	files []gitfile.Difference
	held  string
}

// Details returns the author and the whole message.
func (c *Commit) Details() (author, message string) {
	object, _ := c.repo.graph.Read(c.ID) // it was read before
	author, _, _ = strings.Cut(strings.Join(object.Header("author"), " "), ">")
	return author + ">", object.Message()
}

// Edits returns what the commit does to files.
func (c *Commit) Edits() []GitEdit { return c.repo.editsOf(c.files) }

// GitEdit is an Edit in a commit or an index.
type GitEdit struct {
	Edit
	Held, Flag string
	// AsFile says that the project's file gets this very edit, so that one patch shows both.
	AsFile bool
}

func (r *Repo) editsOf(files []gitfile.Difference) (edits []GitEdit) {
	c := r.mainCheckout()
	for _, d := range files {
		e := GitEdit{Edit: c.editOf(d)}
		if finding := c.judge(d); finding.Held {
			e.Held = finding.Why
		} else {
			e.Flag = finding.Why
		}
		if file := c.change(d.Path); file != nil && file.Partner == nil && file.Folded == "" && file.Refused == "" {
			edit := file.Edit()
			e.AsFile = edit.After.Name == e.After.Name && r.isExactly(edit.Before, d.Before) && r.isExactly(edit.After, d.After)
		} else if file != nil && file.Similarity == 100 {
			from, to := file.Partner.Edit(), file.Edit()
			e.AsFile = d.After.ID == "" && file.Deleted() && r.isExactly(to.Before, d.Before) ||
				d.Before.ID == "" && !file.Deleted() && from.After.Kind == tree.None && r.isExactly(to.After, d.After)
		}
		edits = append(edits, e)
	}
	return edits
}

// version describes an item of a tree. A pointer of Git LFS stands for its content, if that is at hand.
func (r *Repo) version(name string, item gitfile.Item) Version {
	v := Version{Name: name, read: func(limit int64) ([]byte, error) { return r.content(item, limit) }}
	switch item.Mode {
	case gitfile.ModeFile, gitfile.ModeExecutable:
		v.Kind, v.Mode = tree.File, item.Mode&0o777
	case gitfile.ModeLink:
		target, _ := r.content(item, maxSmallFile)
		v.Kind, v.Mode, v.Target = tree.Link, 0o777, string(target)
	case gitfile.ModeSubmodule:
		v = versionOf(name, tree.Entry{Kind: tree.File}, []byte("Subproject commit "+item.ID+"\n"))
		v.Submodule = true
	}
	return v
}

func (r *Repo) content(item gitfile.Item, limit int64) ([]byte, error) {
	object, err := r.objects().Read(item.ID)
	if sum := gitfile.LFSObject(object.Data); sum != "" && r.view.now(r.path(gitfile.LFSPath(sum))).Kind == tree.File {
		return r.view.readNow(r.path(gitfile.LFSPath(sum)), limit)
	}
	if int64(len(object.Data)) > limit {
		return nil, tree.ErrTooLarge
	}
	return object.Data, err
}

// baseOfItem makes a base of an item. ok is false if that is neither nothing, nor a file or link of a size that is merged.
func (r *Repo) baseOfItem(item gitfile.Item) (base journal.Base, ok bool) {
	if item.ID == "" {
		return base, true
	}
	content, err := r.content(item, merge.MaxFile)
	if base = (journal.Base{Mode: item.Mode, Content: content}); item.Mode == gitfile.ModeLink {
		base.Mode |= 0o777
	}
	return base, err == nil && item.Mode != gitfile.ModeSubmodule
}

// known reports whether a ref of the project leads to a commit. That the project
// has the object says nothing: it may have come with an earlier apply, unseen.
func (r *Repo) known(id string) bool {
	if !r.hostObjects().Has(id) {
		return false
	}
	// Most runs build on a commit that they found checked out, which spares reading every ref.
	var tips []string
	for _, c := range r.checkouts {
		tips = append(tips, c.at.host.commit, c.at.base.commit)
	}
	if slices.Contains(tips, id) {
		return true
	}
	if r.history == nil {
		for _, name := range r.refs.host.Names() {
			tips = append(tips, r.refs.host.Value(name))
		}
		for _, e := range slices.Concat(r.refs.host.Stashes(), r.refs.base.Stashes()) {
			tips = append(tips, e.New)
		}
		for _, ref := range r.Refs {
			tips = append(tips, ref.was)
		}
		r.history = r.objects().From(tips...)
	}
	return r.history.Has(id)
}

// wasApplied reports whether an earlier apply of a live run has brought a commit, which it may have replayed under another id.
func (r *Repo) wasApplied(id string) bool {
	if !r.view.appliedLive || r.state == nil {
		return false
	}
	if r.applied == nil {
		var tips []string
		for _, ref := range r.Refs {
			tips = append(tips, ref.was)
		}
		r.applied = r.objects().From(tips...)
	}
	return r.applied.Has(id)
}

// describe lists a ref's new commits, and holds it back if one of them carries a file that would be.
func (r *Repo) describe(ref *Ref) error {
	if target, symbolic := strings.CutPrefix(ref.New, gitfile.SymbolicPrefix); symbolic && isBranch(ref.Name) {
		ref.hold("it makes the branch another name for " + target)
	}
	var queue []string
	seen := map[string]bool{}
	for _, tip := range slices.Backward(ref.tips) {
		switch id, kind, err := r.graph.Peel(tip); {
		case err != nil:
			return err
		case kind != gitfile.Commit:
			ref.hold("it names a " + kind + ", and no commit that could be shown")
		default:
			queue, seen[id] = append(queue, id), true
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		commit, listed := r.commits[queue[0]]
		if !listed && (r.known(queue[0]) || r.wasApplied(queue[0])) {
			continue
		}
		info, err := r.graph.Commit(queue[0])
		if err == nil && !listed {
			commit, err = r.readCommit(info)
		}
		if err != nil {
			return err
		}
		if !listed {
			r.commits[info.ID], ref.Brings = commit, append(ref.Brings, commit)
		}
		if ref.Count++; ref.Count <= maxListedCommits {
			ref.Commits = append(ref.Commits, commit)
		}
		ref.hold(commit.held)
		for _, parent := range info.Parents {
			if !seen[parent] {
				queue, seen[parent] = append(queue, parent), true
			}
		}
	}
	return nil
}

func (r *Repo) readCommit(info *gitfile.CommitInfo) (*Commit, error) {
	object, err := r.graph.Read(info.ID)
	if err != nil {
		return nil, err
	}
	subject, _, _ := strings.Cut(object.Message(), "\n")
	c := &Commit{ID: info.ID, Subject: strings.Clone(subject[:min(len(subject), maxSubject)]), repo: r}
	if c.files, err = r.diffCommits(info.FirstParent(), info.ID); err != nil {
		return nil, err
	}
	for _, parent := range info.Parents[min(1, len(info.Parents)):] {
		other, err := r.graph.TreeOf(parent)
		if err = cmp.Or(err, r.graph.Spend(len(c.files))); err != nil {
			return nil, err
		}
		c.files = slices.DeleteFunc(c.files, func(d gitfile.Difference) bool {
			item, err := r.graph.Leaf(other, d.Path)
			return err == nil && item == d.After
		})
	}
	if why := r.mainCheckout().heldAmong(c.files); why != "" {
		c.held = fmt.Sprintf("commit %.7s %s", c.ID, why)
	}
	return c, nil
}

// diffCommits compares two commits, either of which may be none.
func (r *Repo) diffCommits(before, after string) ([]gitfile.Difference, error) {
	from, err1 := r.objects().TreeOf(before)
	to, err2 := r.graph.TreeOf(after)
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	return r.graph.Diff(from, to)
}
