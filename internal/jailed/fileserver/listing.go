package fileserver

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
)

// guessTime is how long a request may spend on what the kernel only expects to need. After about a
// millisecond without a system call, gVisor takes the workload for idle, and is slow for several more.
const guessTime = 500 * time.Microsecond

func (c *session) list(request *filewire.Request, reply *filewire.Reply) error {
	began, compared := time.Now(), request.Flags&filewire.Watched != 0
	c.wanted = c.wanted || compared
	c.requests += warmUp / 8 // a scan is likely to go on
	if request.Flags&filewire.More == 0 {
		if err := c.startListing(request.Path, reply); err != nil {
			return err
		}
	} else if c.listed == nil {
		return unix.EINVAL
	}
	room := c.continueListing(reply, filewire.MaxEntryBytes, compared)
	if reply.More = c.listed != nil; reply.More || request.Other == "" {
		return nil
	}
	defer c.endListing()
	const most = 1000 // names in a folder that is listed on a guess
	for path := range strings.SplitSeq(request.Other, "\x00") {
		if time.Since(began) > guessTime {
			break
		}
		head := len(reply.Entries)
		if err := c.startListing(path, reply); err != nil || len(c.listing) > most {
			reply.Entries = append(reply.Entries[:head], filewire.Entry{Traits: filewire.Traits{Head: true, Bare: true}})
			c.endListing()
		}
		if room = c.continueListing(reply, room-reply.Entries[head].Bytes(), false); c.listed != nil || room < 0 {
			reply.Entries = reply.Entries[:head]
			break
		}
	}
	return nil
}

func (c *session) startListing(path string, reply *filewire.Reply) (err error) {
	c.endListing()
	n, err := c.target(&filewire.Request{Path: path})
	if err != nil {
		return err
	}
	c.listed = n
	if err = c.describe(n, reply); err != nil {
		return err
	}
	head := &reply.Entries[len(reply.Entries)-1]
	if head.Head = true; n.isDir() {
		c.listing, head.Partial, err = n.list()
		head.Partial = head.Partial || n.watch > 0 && n.ignoresCase(c.listing)
	}
	return err
}

// continueListing adds entries until there is no room, and returns what is left of that.
func (c *session) continueListing(reply *filewire.Reply, room int, compared bool) int {
	for ; room > 0 && len(c.listing) > 0; c.listing = c.listing[1:] {
		e, before := c.listing[0], len(reply.Entries)
		// Attributes that cannot be kept are worth sending only to be compared.
		if c.listed.watch == filewire.Unwatched && !compared || e.hidden() || !c.describeChild(c.listed, e, reply) {
			reply.Entries = append(reply.Entries, filewire.Entry{
				Name: e.name, Attr: filewire.Attr{Mode: e.kind, Inode: e.inode}, Traits: filewire.Traits{Bare: true},
			})
		}
		if len(reply.Entries) > before {
			room -= reply.Entries[before].Bytes()
		}
	}
	if len(c.listing) == 0 {
		c.endListing()
	}
	return room
}

func (c *session) endListing() {
	c.listed.release()
	c.listed, c.listing = nil, nil
}

// ignoresCase reports whether a folder answers to names that are not in its listing.
func (n *node) ignoresCase(listing []entry) bool {
	for _, e := range listing {
		if other := strings.ToUpper(e.name); other != e.name && (!e.upper || !n.share.layered()) {
			_, err := rawfs.StatAt(n.source(), other)
			return err == nil
		}
	}
	return false
}

// describeChild adds an entry of a listing to a reply, unless it has gone. It is false if it cannot tell.
func (c *session) describeChild(dir *node, e entry, reply *filewire.Reply) bool {
	if dir.git.repo != nil || e.treatment != judge.Plain || e.upper && e.kind == unix.S_IFDIR && dir.lower != none {
		child, err := dir.find(e.name)
		defer child.release()
		return err == nil && c.describe(child, reply) == nil || errors.Is(err, unix.ENOENT)
	}
	in := dir.lower
	if e.upper {
		in = dir.upper
	}
	st, err := rawfs.StatAt(in, e.name)
	if err != nil || rawfs.Kind(&st) != e.kind { // whether it is hidden was judged by its kind
		return errors.Is(err, unix.ENOENT)
	}
	var shown filewire.Entry
	if e.upper {
		shown = c.entryOf(e.name, &st, c.upperInode(rawfs.IDOf(&st)), true)
	} else {
		shown = c.lowerEntry(dir, e.name, &st)
	}
	if e.kind == unix.S_IFLNK {
		if shown.Target, err = rawfs.ReadLink(in, e.name); err != nil {
			return false
		}
	}
	reply.Entries = append(reply.Entries, shown)
	return true
}
