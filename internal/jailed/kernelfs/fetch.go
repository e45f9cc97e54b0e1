package kernelfs

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// refusal keeps one call from asking twice for a name, which the record would count as two attempts.
type refusal struct {
	folder *dentry
	name   string
	err    error
}

// walk asks the server about d, and then about each name of a path below it.
func (d *dentry) walk(below string) error {
	fs := d.fs
	path, depth := d.appendPath(make([]byte, 0, 256))
	if below != "" {
		path = appendName(path, below)
	}
	request := filewire.Request{Op: filewire.Walk, Path: string(path), Offset: int64(depth)}
	// Nothing is learnt of a folder that is watched and unchanged.
	skipped := below != "" && d.current() && (d.folder.since != never || d.seen >= fs.began)
	if skipped {
		request.Offset++
	}
	err := fs.call(&request)
	entries := fs.reply.Entries
	if !skipped {
		if len(entries) == 0 {
			return d.failed(err)
		}
		if d.retake(&entries[0]) != d {
			return linuxerr.ENOENT
		}
		entries = entries[1:]
	}
	for at := d; below != "" && at.folder != nil; entries = entries[1:] {
		var name string
		name, below, _ = strings.Cut(below, "/")
		if len(entries) == 0 {
			if isMissing(err) {
				at.vanish(name)
			} else if err != nil {
				fs.refused = refusal{at, name, err}
			}
			break
		}
		entries[0].Name = strings.Clone(name)
		at = at.update(&entries[0])
	}
	return nil
}

func isMissing(err error) bool { return err == linuxerr.ENOENT || err == linuxerr.ENOTDIR } //nolint:errorlint // never wrapped

// retake takes in what the server has at d's path, and returns the dentry for it.
func (d *dentry) retake(e *filewire.Entry) *dentry {
	if d.parent == nil {
		d.refresh(e)
		return d
	}
	e.Name = d.name
	return d.parent.update(e)
}

// failed takes in the error of a request about d's path.
func (d *dentry) failed(err error) error {
	if isMissing(err) && d.parent != nil && !d.gone.Load() {
		d.parent.vanish(d.name)
	}
	return err
}

// child returns the entry of a folder that is current. ahead, which may be nil,
// gives the path from d that the call is following.
func (d *dentry) child(name string, ahead func() string) (*dentry, error) {
	fs, f := d.fs, d.folder
	if len(name) > unix.NAME_MAX {
		return nil, linuxerr.ENAMETOOLONG
	}
	d.noteUse()
	for asked := 0; ; asked++ {
		child := f.children[name]
		switch {
		case child != nil && child.current():
			return child, nil
		case d.gone.Load(), d.local != nil, child == nil && d.knowsAbsent(name):
			return nil, linuxerr.ENOENT
		case fs.refused.folder == d && fs.refused.name == name && (child == nil || child.pins == 0):
			return nil, fs.refused.err
		case asked == 2 && child != nil && child.pins > 0:
			return child, nil
		case asked == 2:
			return nil, linuxerr.ENOENT
		case asked == 0 && (child == nil || child.seen != 0 && !child.traits.Bare) && d.listIfWorthIt():
			continue
		}
		path := name
		if ahead != nil {
			path = ahead()
		}
		if err := d.walk(path); err != nil && d.pins == 0 {
			return nil, err
		}
	}
}

// refreshAttr makes the attributes of a dentry current, and returns the one that now has its name.
func (d *dentry) refreshAttr() (*dentry, error) {
	if d.attrCurrent() {
		return d, nil
	}
	// A folder's listing has its own attributes too.
	listed := d
	if d.folder == nil {
		listed = d.parent
	}
	aged := listed != nil && d.fetched != 0 && !d.traits.Linked && (d.folder != nil || d.inode.Load() == nil)
	if aged && listed.listIfWorthIt() && !d.gone.Load() && d.current() && d.attrCurrent() {
		return d, nil
	}
	var err error
	if !d.gone.Load() {
		err = d.walk("")
	}
	if d.gone.Load() {
		return d.parent.child(d.name, nil)
	} else if d.pins > 0 {
		return d, nil
	}
	return d, err
}

// reach makes a dentry that a call starts from current, with all above it. It
// returns another if the host has moved the folder. ahead is as for child.
func (d *dentry) reach(ahead func() string) *dentry {
	var top *dentry
	for at := d; at != nil && !d.gone.Load(); at = at.parent {
		if !at.current() {
			top = at
		}
	}
	if top != nil {
		var names []string
		for at := d; at != top; at = at.parent {
			names = append(names, at.name)
		}
		slices.Reverse(names)
		if ahead != nil && d.folder != nil {
			if rest := ahead(); rest != "" {
				names = append(names, rest)
			}
		}
		_ = top.walk(strings.Join(names, "/")) // whatever is asked next meets the same error
	}
	if d.gone.Load() && d.folder != nil {
		return d.follow()
	}
	return d
}
