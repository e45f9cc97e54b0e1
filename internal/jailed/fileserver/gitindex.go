package fileserver

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// gitIndex is what git tracks in one work tree.
type gitIndex struct {
	entries gitfile.Index
	unknown bool
}

// tracked reports whether git may track the hidden path p. Such a path stays in
// listings, since a kernel may answer ENOENT for a name that a listing left out, and
// git would take that for a deletion. It skips a file that gives EACCES. An
// untracked one must not be listed, or `git add -A` would stop at it.
func (v *hider) tracked(p string) bool {
	if v.masks(p) {
		return false
	}
	for tree := p; tree != ""; {
		tree = subpath.Parent(tree)
		index, ok := v.indexes[tree]
		if !ok {
			index = v.readIndex(tree)
			v.indexes[tree] = index
		}
		if index != nil {
			return index.unknown || index.entries.Has(strings.TrimPrefix(p[len(tree):], "/"))
		}
	}
	return false
}

func (v *hider) readIndex(tree string) *gitIndex {
	dir := subpath.Join(tree, ".git")
	pointer, err := v.readFile(dir)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err == nil: // a submodule or a linked work tree
		if dir = gitfile.PointedTo(tree, strings.TrimPrefix(string(pointer), gitfile.GitDirPrefix)); !layer.ValidPath(dir) {
			return &gitIndex{unknown: true}
		}
	}
	data, err := v.readFile(dir + "/index")
	if err != nil {
		return &gitIndex{unknown: !errors.Is(err, unix.ENOENT)}
	}
	entries, err := parseIndex(data)
	return &gitIndex{entries: entries, unknown: err != nil}
}

func parseIndex(data []byte) (gitfile.Index, error) {
	if entries, err := gitfile.ParseIndex(data, gitfile.SHA1); err == nil {
		return entries, nil
	}
	return gitfile.ParseIndex(data, gitfile.SHA256)
}

func (v *hider) readFile(p string) ([]byte, error) {
	pinned, st, err := openBeneath(v.source, p)
	if err != nil {
		return nil, err
	}
	defer closeAll(pinned)
	return readIndexFile(v.proc, pinned, &st)
}

func readIndexFile(proc, pinned int, st *unix.Statx_t) ([]byte, error) {
	if rawfs.Kind(st) != unix.S_IFREG || st.Size > gitfile.MaxIndex {
		return nil, unix.EINVAL
	}
	fd, err := reopen(proc, pinned, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer closeAll(fd)
	data := make([]byte, st.Size)
	_, err = rawfs.File(fd).ReadAt(data, 0)
	return data, err
}

// servedIndex is what openIndex last made, or none, and of which version of an index.
type servedIndex struct {
	of rawfs.Stamp
	fd int
}

// openIndex returns a sealed copy of a git index of the source, in which files
// have the owner that the sandbox sees. Git rereads every file whose owner is
// not the one in its index. For any other file it returns none.
func (n *node) openIndex() int {
	s := n.share
	if n.upper != none || n.name != "index" || n.git.repo == nil && !strings.Contains("/"+n.origin, "/.git/") {
		return none
	}
	st, err := rawfs.Stat(n.lower)
	if err != nil {
		return none
	}
	if s.index.of != rawfs.StampOf(&st) {
		closeAll(s.index.fd)
		s.index = servedIndex{rawfs.StampOf(&st), n.rewriteIndex(&st)}
	}
	fd, err := unix.Dup(s.index.fd)
	if err != nil {
		return none
	}
	return fd
}

func (n *node) rewriteIndex(st *unix.Statx_t) int {
	s := n.share
	data, err := readIndexFile(s.proc, n.lower, st)
	if err != nil || !gitfile.SetOwner(data, s.UID, s.GID) {
		return none
	}
	fd, _ := sealedFile("index", data) // then the index is served as it is
	return fd
}
