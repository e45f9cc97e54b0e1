package fileserver

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// hider decides what of the source is hidden. Its paths are relative to the source.
type hider struct {
	source, proc int
	masked       []string
	judge        *judge.Judge // nil if only masked is hidden
	top          string       // the judge's path of the source, with a slash
	// own has the files that the sandbox made or changed in a write-through folder, and that
	// could be taken for the user's credentials. Birth times tell them from later users of the number.
	own     map[rawfs.ID]unix.StatxTimestamp
	indexes map[string]*gitIndex // by work tree; nil for a folder that is none
}

func (s *Server) newHider(settings Share, source int) *hider {
	v := &hider{
		source: source, proc: s.proc, masked: settings.Masked, own: map[rawfs.ID]unix.StatxTimestamp{}, indexes: map[string]*gitIndex{},
	}
	if settings.Judged != "" {
		v.judge, v.top = s.judge, settings.Judged+"/"
	}
	return v
}

// replace is for a source that the host has put in the place of the last.
func (v *hider) replace(source int) {
	if v.source = source; v.judge != nil {
		v.judge.Replace(strings.TrimSuffix(v.top, "/"), source)
	}
}

func (v *hider) empty() bool { return v.judge == nil && len(v.masked) == 0 }

func (v *hider) masks(p string) bool {
	return slices.ContainsFunc(v.masked, func(m string) bool {
		return len(p) >= len(m) && strings.EqualFold(p[:len(m)], m) && (len(p) == len(m) || p[len(m)] == '/')
	})
}

func (v *hider) class(p string, kind uint32) hide.Class {
	if v.masks(p) {
		return hide.Always
	} else if v.judge == nil {
		return hide.Ordinary
	}
	return v.judge.Class(v.top+p, kind)
}

func (v *hider) hidesFolder(p string) bool { return v.class(p, unix.S_IFDIR) == hide.Always }

// examine decides on the file at p, of which open makes a descriptor.
func (v *hider) examine(p string, class hide.Class, st *unix.Statx_t, open func() (int, error)) judge.Verdict {
	switch {
	case class == hide.Ordinary || v.owns(st):
		return judge.Verdict{}
	case class == hide.Always:
		return judge.Verdict{Treatment: judge.Hidden}
	}
	return v.judge.Examine(judge.File{Path: v.top + p, Stat: st, Open: open}, class)
}

// ofPinned decides on the very file that a descriptor pins.
func (v *hider) ofPinned(p string, pinned int, st *unix.Statx_t) judge.Verdict {
	class := v.class(p, rawfs.Kind(st))
	if class == hide.Ordinary {
		return judge.Verdict{}
	}
	return v.examine(p, class, st, func() (int, error) { return reopen(v.proc, pinned, unix.O_RDONLY) })
}

// ofEntry is for a listing, which gives no content and so need not pin what it asks about.
func (v *hider) ofEntry(p string, dir int, e entry) judge.Treatment {
	class := v.class(p, e.kind)
	if class == hide.Ordinary {
		return judge.Plain
	}
	st, err := rawfs.StatAt(dir, e.name)
	if err != nil || rawfs.Kind(&st) != e.kind {
		if class == hide.Unknown {
			return judge.Plain
		}
		return judge.Hidden
	}
	return v.examine(p, class, &st, func() (int, error) { return openToRead(dir, e.name) }).Treatment
}

// hides reports whether what the source has at p is hidden, or would be by its name if it were there.
func (v *hider) hides(p string, kind uint32) bool {
	if v.class(p, kind) < hide.Secret {
		return false
	}
	fd, st, err := openBeneath(v.source, p)
	defer closeAll(fd)
	return err != nil || v.class(p, kind) == hide.Always || v.owns(&st) || v.ofPinned(p, fd, &st).Treatment == judge.Hidden
}

// open opens a regular file of the source for reading.
func (v *hider) open(p string) (int, error) {
	pinned, st, err := openBeneath(v.source, p)
	defer closeAll(pinned)
	if err != nil || rawfs.Kind(&st) != unix.S_IFREG {
		return none, unix.ENOENT
	}
	return reopen(v.proc, pinned, unix.O_RDONLY)
}

func (v *hider) owns(st *unix.Statx_t) bool {
	born, ok := v.own[rawfs.IDOf(st)]
	return ok && born == st.Btime
}

// keepVisible lets the sandbox go on using a file that it writes at p.
func (v *hider) keepVisible(p string, st *unix.Statx_t) {
	if class := v.class(p, rawfs.Kind(st)); class != hide.Ordinary && class != hide.Reflog { // both sides write a log
		v.own[rawfs.IDOf(st)] = st.Btime
	}
}

// sourcePath is the path in the source that a child of n stands for.
func (n *node) sourcePath(name string) string {
	if n.share.layered() {
		return subpath.Join(n.origin, name)
	}
	return subpath.Join(n.path(), name)
}

// hidesCopy reports whether an entry of a layer is hidden. That is the sandbox's own work, but for a
// copy of a hidden file that an earlier run made under a policy which did not hide it.
func (n *node) hidesCopy(name string, kind uint32) bool {
	s := n.share
	if n.lower == none || kind != unix.S_IFREG || s.hider.class(n.sourcePath(name), kind) < hide.Secret {
		return false
	}
	file, err := openToRead(n.upper, name)
	if err != nil {
		return true
	}
	defer closeAll(file)
	origin, err := layer.ReadOrigin(file)
	if origin.Path == "" && origin.Copied {
		origin.Path = n.sourcePath(name)
	}
	if err != nil || origin.Path == "" {
		return err != nil
	}
	_, err = rawfs.StatAt(s.hider.source, origin.Path)
	return s.hider.hides(origin.Path, kind) && (err == nil || s.hider.class(origin.Path, kind) == hide.Always)
}

// guarded refuses a change to a protected path of a write-through share.
func (s *share) guarded(dir *node, name string) error {
	if s.Guard == nil || s.Mode != WriteThrough {
		return nil
	}
	return s.guardedPath(subpath.Join(dir.path(), name))
}

func (s *share) guardedPath(p string) error {
	if s.Guard != nil && s.Guard.Refuses(p) {
		return s.refuse(Protected, p)
	}
	return nil
}

// checkMove judges a rename in a write-through share. It lasts beyond the run, so it must not carry
// a credential to where it would not be known for one, nor anything to or from a protected path.
// It returns a function to call once the move is made.
func (s *share) checkMove(n *node, to string) (moved func(), err error) {
	var kept []unix.Statx_t
	moved = func() {
		for i := range kept {
			s.hider.own[rawfs.IDOf(&kept[i])] = kept[i].Btime
		}
	}
	if s.Guard == nil && s.hider.empty() {
		return moved, nil
	}
	from := n.path()
	visit := func(below string, st *unix.Statx_t) (bool, error) {
		before, after, kind := subpath.Join(from, below), subpath.Join(to, below), rawfs.Kind(st)
		was, will := s.hider.class(before, kind), s.hider.class(after, kind)
		verdict := s.hider.examine(before, was, st, func() (int, error) { return s.hider.open(before) })
		switch {
		case !verdict.Withholds():
			if will > was || verdict.Treatment == judge.Harmless && will != hide.Settings {
				kept = append(kept, *st)
			}
		// The classes below Secret each look for another thing. A link is all that marks its target.
		case will != was && will < max(was, hide.Secret), s.hider.masks(before), kind == unix.S_IFLNK:
			return false, s.refuse(Hidden, before)
		}
		if err := s.guardedPath(before); err != nil {
			return false, err
		}
		return !verdict.Withholds(), s.guardedPath(after)
	}
	st, err := rawfs.Stat(n.upper)
	if err == nil {
		_, err = visit("", &st)
	}
	if err == nil && n.isDir() {
		err = walkFolder(n.upper, "", visit)
	}
	return moved, err
}
