package fileserver

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

func (c *session) walk(request *filewire.Request, reply *filewire.Reply) error {
	c.wanted = c.wanted || request.Flags&filewire.Watched != 0
	n := c.root
	n.refs++
	defer func() { n.release() }()
	room := filewire.MaxEntryBytes
	for number, rest := int64(0), request.Path; ; number++ {
		if number >= request.Offset {
			if err := c.describe(n, reply); err != nil {
				return err
			}
			if room -= reply.Entries[len(reply.Entries)-1].Bytes(); room < 0 || !n.isDir() {
				return nil
			}
		}
		if rest == "" {
			return nil
		}
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		child, err := c.enter(n, name)
		if err != nil {
			return err
		}
		n.release()
		n = child
	}
}

// describe adds n to a reply.
func (c *session) describe(n *node, reply *filewire.Reply) error {
	watch := c.watchOf(n) // first, so that no change can fall between the two
	st, err := n.attributes()
	if err != nil {
		return err
	}
	e := c.entryOf(n.name, &st, n.inode, n.upper != none)
	e.Watch, e.Own = watch, e.Own && n.lower == none && n.git.repo == nil
	if n.kind == unix.S_IFLNK {
		e.Target, err = rawfs.ReadLink(n.top(), "")
	} else if n.kind == unix.S_IFREG && n.lower != none {
		if shared, err := rawfs.Stat(n.lower); err == nil {
			e.Linked, e.Lendable = shared.Nlink > 1, n.parent != nil && n.standIn == nil && c.mayLend(n.parent, n.name, &shared)
		}
	}
	if err == nil {
		reply.Entries = append(reply.Entries, e)
	}
	return err
}

// lowerEntry describes what is in dir.lower alone.
func (c *session) lowerEntry(dir *node, name string, st *unix.Statx_t) filewire.Entry {
	e := c.entryOf(name, st, c.lowerInode(rawfs.IDOf(st), subpath.Join(dir.origin, name)), false)
	if c.layered() && e.Kind() != unix.S_IFDIR {
		e.Nlink = 1
	}
	e.Lendable = c.mayLend(dir, name, st)
	return e
}

func (c *session) entryOf(name string, st *unix.Statx_t, inode uint64, upper bool) filewire.Entry {
	inLayer := upper && c.layered()
	return filewire.Entry{
		Name:   name,
		Attr:   filewire.AttrOf(st, inode, c.UID, c.GID),
		Traits: filewire.Traits{InLayer: inLayer, Own: inLayer || c.Exclusive, Linked: st.Nlink > 1 && rawfs.Kind(st) != unix.S_IFDIR},
	}
}
