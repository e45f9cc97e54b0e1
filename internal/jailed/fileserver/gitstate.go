package fileserver

import (
	"errors"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// repository is a git folder of the source. Its state follows the host until the
// sandbox changes any of it, and is then copied to the layer as one unit.
//
// Even `git status` locks the index, and may write it anew with the same entries.
// So that lock only pins what is checked out, until it shows what it was for.
type repository struct {
	path string
	// copying is set while the server itself is copying state.
	copying bool
	// locked has the moment of each pin, by the path of the gitPlace.top whose index is locked.
	locked map[string]moment
	pins   []pin
	absent map[string]bool // the paths that the host lacked when they were pinned

	// These are by the path of a gitPlace.top.
	refreshed map[string]refreshedIndex
	// read has the refs as they were when the sandbox last opened the host's index.
	read map[string]moment
}

func newRepository(path string) *repository {
	return &repository{
		path: path, locked: map[string]moment{}, absent: map[string]bool{}, refreshed: map[string]refreshedIndex{},
		read: map[string]moment{},
	}
}

// pin is a copy in the layer that may be taken back, and the base that it gets otherwise.
type pin struct {
	file    *node
	base    layer.Base
	content int
}

// refreshedIndex stands in for one version of the host's index, whose entries it has.
type refreshedIndex struct {
	of   rawfs.Stamp
	file *node // nameless
}

// lookupToChange is lookup for a child that is about to be moved or removed.
func (n *node) lookupToChange(name string) (*node, error) {
	child, err := n.lookup(name)
	if err != nil || n.git.repo == nil || n.isIndexLock(name) {
		return child, err
	}
	// The host's next commit may need an object that the sandbox has packed and deleted.
	top := n.gitTop()
	if top == nil || top.git.owned || !n.namesGitState(name) && (child.lower == none || !child.isGitObject()) {
		return child, nil
	}
	child.release()
	if err := top.takeGit(); err != nil {
		return nil, err
	}
	return n.lookup(name)
}

// claimGit comes before a change to a name in n.
func (n *node) claimGit(name string) error {
	if !n.followsGit(name) || n.isIndexLock(name) {
		return nil
	}
	return n.gitTop().takeGit()
}

// pinGit copies what is checked out in a gitPlace.top to the layer, all from one moment.
func (n *node) pinGit() error {
	s, r := n.share, n.git.repo
	if r.locked[n.origin] != nil {
		return nil
	}
	r.copying = true
	defer func() { r.copying = false }()
	for range 100 {
		m, files := n.settledMoment(), map[string]*node{}
		for path := range m {
			files[path], _ = s.findPath(path) // which keeps the file open, however the host replaces it
		}
		var err error
		steady := maps.Equal(m, n.moment())
		for path, file := range files {
			if steady && err == nil {
				err = r.pin(path, file)
			}
			file.release()
		}
		if steady {
			r.locked[n.origin] = m
			return err
		}
	}
	return unix.EBUSY
}

func (r *repository) pin(path string, file *node) error {
	if file == nil {
		r.absent[path] = true
	}
	if file == nil || file.upper != none || file.kind != unix.S_IFREG {
		return nil
	}
	from, err := rawfs.Stat(file.lower)
	if err != nil {
		return err
	}
	content, err := file.reader() // which the node keeps open
	if err == nil {
		err = file.copyUpWith(keepData, notYet)
	}
	if err == nil {
		file.refs++
		r.pins = append(r.pins, pin{file, layer.BaseOf(path, &from), content})
	}
	return err
}

// settleIndexLock lets the state follow the host again, once the sandbox has no index locked.
func (n *node) settleIndexLock() {
	r := n.git.repo
	if n.upper != none && n.upperHas("index.lock") {
		return
	}
	if delete(r.locked, n.origin); len(r.locked) > 0 {
		return
	}
	for _, p := range r.pins {
		if file := p.file; !file.gone &&
			file.parent.keepingTimes(func() error { return unix.Unlinkat(file.parent.upper, file.name, 0) }) == nil {
			file.removed()
		}
		p.file.release()
	}
	r.pins = nil
	clear(r.absent)
}

// noteIndexRead is called for each file that is opened.
func (n *node) noteIndexRead() {
	if n.name != "index" || n.parent == nil || !n.parent.git.top || n.parent.git.owned {
		return
	}
	if top := n.parent; n.upper == none {
		top.git.repo.read[top.origin] = top.moment().refs(top.origin)
	} else {
		delete(top.git.repo.read, top.origin)
	}
}

// installIndex comes before a lock is renamed to the index of the gitPlace.top n. If
// it has the same entries as that, it only stands in for it, and the rename is done.
func (n *node) installIndex(lock *node) (done bool, err error) {
	r := n.git.repo
	pinned, read := r.locked[n.origin], r.read[n.origin]
	delete(r.read, n.origin)
	index, err := n.find("index")
	if pinned == nil || err != nil {
		index.release()
		return false, nil
	}
	defer index.release()
	if sum := lock.indexSum(); sum == "" || sum != index.indexSum() {
		if read != nil && !maps.Equal(read, pinned.refs(n.origin)) {
			// Git reads the index before it locks it, and the host has committed in between.
			return false, unix.ESTALE
		}
		return false, nil
	}
	if err := unix.Unlinkat(n.upper, lock.name, 0); err != nil {
		return false, err
	}
	lock.removed()
	lock.refs++
	r.refreshed[n.origin].file.release()
	r.refreshed[n.origin] = refreshedIndex{pinned[subpath.Join(n.origin, "index")], lock}
	n.settleIndexLock()
	return true, nil
}

// indexSum is equal for two indexes with the same entries, and empty for anything else.
func (n *node) indexSum() string {
	st, err := rawfs.Stat(n.top())
	if err != nil {
		return ""
	}
	data, err := readIndexFile(n.share.proc, n.top(), &st)
	if err != nil {
		return ""
	}
	entries, err := parseIndex(data)
	if err != nil {
		return ""
	}
	return entries.Sum()
}

// takeGit gives the layer the state of the repository that the gitPlace.top n is of, with all its worktrees.
func (n *node) takeGit() error {
	s, r := n.share, n.git.repo
	tops := s.gitTops(r)
	for _, top := range tops {
		defer top.release()
		defer top.settleIndexLock()
	}
	for _, top := range tops {
		if err := top.pinGit(); err != nil {
			return err
		}
	}
	r.copying = true
	defer func() { r.copying = false }()
	for ; len(r.pins) > 0; r.pins = r.pins[1:] {
		p := r.pins[0]
		p.base.Content = contentOf(p.content, p.base.Size)
		if err := s.addBase(p.base); err != nil {
			return err
		}
		p.file.release()
	}
	for _, top := range tops {
		if err := top.takeGitState(); err != nil {
			return err
		}
	}
	clear(r.locked)
	return nil
}

// gitTops returns those folders of a repository whose state is still the host's. The caller releases them.
func (s *share) gitTops(r *repository) (tops []*node) {
	add := func(n *node, err error) {
		if err == nil && n.git.top && !n.git.owned {
			tops = append(tops, n)
		} else {
			n.release()
		}
	}
	if worktrees, err := s.findPath(subpath.Join(r.path, "worktrees")); err == nil {
		entries, _, _ := worktrees.list()
		for _, e := range entries {
			add(worktrees.find(e.name))
		}
		worktrees.release()
	}
	add(s.findPath(r.path))
	return tops
}

func (n *node) takeGitState() error {
	if err := n.copyUp(0); err != nil {
		return err
	}
	// Folders come first: a ref that the host packs meanwhile is then in one of the two places.
	for _, folders := range []bool{true, false} {
		entries, _, err := n.list()
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.hidden() || !layer.IsGitState(e.name) || folders != (e.kind == unix.S_IFDIR) {
				continue
			}
			child, err := n.find(e.name)
			if err == nil && child.isDir() {
				err = child.takeFolder()
			} else if err == nil {
				err = child.copyUp(keepData)
			}
			if child.release(); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
	}
	fd, err := n.reader()
	if err == nil {
		err = layer.SetOwnsGit(fd)
	}
	n.git.owned = err == nil
	return err
}
