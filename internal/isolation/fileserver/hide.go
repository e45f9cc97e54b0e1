package fileserver

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// veil decides what of the source is hidden. Its paths are relative to the source.
type veil struct {
	source int
	under  string
	masked []string
	// folded has the patterns in lower case. Both are nil without patterns.
	hider, folded *hide.Hider
	mixedCase     bool
	// own holds the files with hidden names that the sandbox put in a
	// write-through folder. Birth times tell them from later users of the number.
	own     map[fileID]unix.StatxTimestamp
	indexes map[string]*gitIndex // by work tree; nil for a folder that is none
}

func newVeil(settings Share, source int) (*veil, error) {
	v := &veil{
		source: source, under: settings.Under, masked: settings.Masked,
		own: map[fileID]unix.StatxTimestamp{}, indexes: map[string]*gitIndex{},
	}
	if len(settings.Hide) == 0 {
		return v, nil
	}
	fold := func(patterns []string) []string {
		folded := make([]string, len(patterns))
		for i, p := range patterns {
			folded[i] = strings.ToLower(p)
			v.mixedCase = v.mixedCase || folded[i] != p
		}
		return folded
	}
	var err error
	if v.hider, err = hide.New(settings.Hide, settings.Show); err != nil {
		return nil, err
	}
	v.folded, err = hide.New(fold(settings.Hide), fold(settings.Show))
	return v, err
}

func (v *veil) empty() bool { return v.hider == nil && len(v.masked) == 0 }

func (v *veil) masks(p string) bool {
	return slices.ContainsFunc(v.masked, func(m string) bool {
		return len(p) >= len(m) && strings.EqualFold(p[:len(m)], m) && (len(p) == len(m) || p[len(m)] == '/')
	})
}

// covers reports whether what the host has at p is hidden.
func (v *veil) covers(p string, isDir bool) bool {
	if v.masks(p) {
		return true
	} else if v.hider == nil {
		return false
	}
	full := join(v.under, p)
	if v.hider.Hidden(full, isDir) {
		return true
	}
	lower := strings.ToLower(full)
	return (v.mixedCase || lower != full) && v.folded.Hidden(lower, isDir) && v.ignoresCase(p)
}

// ignoresCase reports whether p leads to the same file in another letter case,
// as on a Windows drive, where .ENV would open .env.
func (v *veil) ignoresCase(p string) bool {
	other := strings.ToLower(p)
	if other == p {
		other = strings.ToUpper(p)
	}
	a, errA := statAt(v.source, p)
	b, errB := statAt(v.source, other)
	return other != p && errA == nil && errB == nil && idOf(&a) == idOf(&b)
}

func (v *veil) owns(st *unix.Statx_t) bool {
	born, ok := v.own[idOf(st)]
	return ok && born == st.Btime
}

// keepVisible lets the sandbox go on using a file that it puts at p.
func (v *veil) keepVisible(p string, st *unix.Statx_t) {
	if v.covers(p, kindOf(st) == unix.S_IFDIR) {
		v.own[idOf(st)] = st.Btime
	}
}

// sourcePath is the path in the source that a child of n stands for.
func (n *node) sourcePath(name string) string {
	if n.share.layered() {
		return join(n.origin, name)
	}
	return join(n.path(), name)
}

// hidesUpper reports whether an entry of n.upper is hidden.
func (n *node) hidesUpper(name string, kind uint32) bool {
	s := n.share
	if s.veil.empty() || s.layered() && (n.lower == none || kind != unix.S_IFREG) ||
		!s.veil.covers(n.sourcePath(name), kind == unix.S_IFDIR) {
		return false
	}
	fd, st, err := openEntry(n.upper, name)
	if err != nil {
		return true
	}
	defer closeAll(fd)
	if !s.layered() {
		return !s.veil.owns(&st)
	}
	// A layer is the sandbox's own work, but for a copy of this very file that
	// an earlier run made under a policy which did not hide it.
	file, err := reopen(s.proc, fd, unix.O_RDONLY)
	if err != nil {
		return true
	}
	defer closeAll(file)
	origin, err := layer.ReadOrigin(file)
	if err != nil || origin.Path != "" {
		return err != nil || s.veil.covers(origin.Path, false)
	}
	return origin.Copied && n.lowerHas(name)
}

// guarded refuses a change to a protected path of a write-through share.
func (s *share) guarded(dir *node, name string) error {
	if s.Guard == nil || s.Mode != WriteThrough {
		return nil
	}
	return s.guardedPath(join(dir.path(), name))
}

func (s *share) guardedPath(p string) error {
	if s.Guard != nil && s.Guard.Refuses(join(s.Under, p)) {
		return s.refuse(Protected, p)
	}
	return nil
}

// vetMove judges a rename in a write-through share. It lasts beyond the run, so
// it must not carry a hidden file out of its pattern's reach, nor anything to or
// from a protected path. It returns a function to call once the move is made.
func (s *share) vetMove(n *node, to string) (moved func(), err error) {
	var kept []unix.Statx_t
	moved = func() {
		for i := range kept {
			s.veil.own[idOf(&kept[i])] = kept[i].Btime
		}
	}
	if s.Guard == nil && s.veil.empty() {
		return moved, nil
	}
	from := n.path()
	visit := func(below string, st *unix.Statx_t) (bool, error) {
		before, after, isDir := join(from, below), join(to, below), kindOf(st) == unix.S_IFDIR
		was, will := s.veil.covers(before, isDir) && !s.veil.owns(st), s.veil.covers(after, isDir)
		switch {
		case was && (!will || s.veil.masks(before)):
			return false, s.refuse(Hidden, before)
		case !was && will:
			kept = append(kept, *st)
		}
		if err := s.guardedPath(before); err != nil {
			return false, err
		}
		return !was, s.guardedPath(after)
	}
	st, err := statFD(n.upper)
	if err == nil {
		_, err = visit("", &st)
	}
	if err == nil && n.isDir() {
		err = walkFolder(n.upper, "", visit)
	}
	return moved, err
}
