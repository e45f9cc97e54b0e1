package kernelfs

import (
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// lending gets read-only descriptors of the files that only the host can change. Through one,
// content and attributes are the host's own, with no request. A scan gets them ahead, in batches.
type lending struct {
	spare *atomic.Int64
	// ready are those that came on a guess, for as long as expiry allows.
	ready  map[*dentry]loan
	expiry *time.Timer
	// lendCredit is how many files may be asked for on a guess. last is the one that was opened last.
	lendCredit int
	last       *dentry
}

type loan struct {
	fd     int
	number uint64
}

const (
	noDescriptor = -1
	// readyLife keeps a guess from holding on to a file that the host has deleted.
	readyLife = time.Second
)

// borrow returns a descriptor of a file that is current, and the dentry that now has its name.
func (d *dentry) borrow() (*dentry, int) {
	fs := d.fs
	lent, guessed := fs.ready[d]
	delete(fs.ready, d)
	if guessed && lent.number == d.attr.Inode {
		fs.lendCredit, fs.last = min(fs.lendCredit+2, filewire.MaxLent), d
		return d, lent.fd
	} else if guessed {
		fs.giveBack(lent.fd)
	}
	if fs.last != nil && fs.last.parent == d.parent && byName(fs.last, d) < 0 {
		fs.lendCredit = min(fs.lendCredit+1, filewire.MaxLent)
	}
	fs.last = d
	wanted, paths := d.guessFiles()
	if fs.spare.Load() < int64(len(wanted)) || fs.call(&filewire.Request{Op: filewire.Lend, Other: paths}) != nil {
		return d, noDescriptor
	}
	entries := fs.reply.Entries
	var fds []int
	if slices.ContainsFunc(entries, func(e filewire.Entry) bool { return !e.Bare }) {
		fds = fs.client.Receive(len(wanted))
		fs.spare.Add(-int64(len(fds)))
	}
	fs.lendCredit -= len(entries) - 1
	own := noDescriptor
	for i := range entries {
		if entries[i].Bare || len(fds) == 0 {
			wanted[i].traits.Lendable = false
			continue
		}
		if i == 0 {
			d, own = d.retake(&entries[0]), fds[0]
		} else {
			fs.ready[wanted[i]] = loan{fds[0], entries[i].Inode}
		}
		fds = fds[1:]
	}
	return d, own
}

// guessFiles returns d and the files that a scan would open next, and their paths.
func (d *dentry) guessFiles() (wanted []*dentry, paths string) {
	fs := d.fs
	wanted = []*dentry{d}
	joined := appendListed(nil, d)
	const least = 4
	if fs.lendCredit < least || !d.parent.unchangedSince(d.parent.folder.listed) || d.parent.folder.since == never {
		return wanted, string(joined)
	}
	// Several threads may each have a batch in use.
	if fs.spare.Load() < int64(fs.lendCredit) || len(fs.ready) > 4*filewire.MaxLent {
		fs.dropReady()
	}
	most := min(int64(fs.lendCredit), fs.spare.Load()*3/4)
	enter := func(folder *dentry) bool { return folder.folder.used || !isUsuallySkipped(folder.name) }
	for next := range d.following((*dentry).sorted, enter) {
		if _, has := fs.ready[next]; !has && next.mayBorrow() && next.current() {
			longer := appendListed(joined, next)
			if int64(len(wanted)) >= most || len(longer) > filewire.MaxPath {
				break
			}
			wanted, joined = append(wanted, next), longer
		}
	}
	if fs.expiry == nil {
		fs.expiry = time.AfterFunc(readyLife, func() {
			fs.mu.Lock()
			defer fs.mu.Unlock()
			fs.expiry = nil
			fs.dropReady()
		})
	}
	return wanted, string(joined)
}

// mayBorrow is false once the sandbox has done anything that a layer answers with a copy.
func (d *dentry) mayBorrow() bool { return d.traits.Lendable && !d.touched }

func (fs *filesystem) dropReady() {
	for _, lent := range fs.ready {
		fs.giveBack(lent.fd)
	}
	clear(fs.ready)
}

func (fs *filesystem) giveBack(fd int) {
	unix.Close(fd)
	fs.spare.Add(1)
}

// borrowed returns the descriptor through which the file is read, if it is.
func (in *inode) borrowed() (fd int, ok bool) {
	return in.lent, !in.changed.Load() && in.lent != noDescriptor
}

// statBorrowed is the server's Stat, for such a file.
func (s subject) statBorrowed(fd int) (filewire.Attr, error) {
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st); err != nil {
		return filewire.Attr{}, kernelError(err)
	}
	attr := filewire.AttrOf(&st, s.open.number, s.attr.UID, s.attr.GID)
	if s.fs.root.traits.InLayer {
		attr.Nlink = min(attr.Nlink, 1) // a layer parts the host's links
	}
	return attr, nil
}

// returnLoans comes before a change to d, after which a layer has a copy of it, or of all that
// is in it. Whoever reads one of those through a descriptor gets a handle of the server's.
func (d *dentry) returnLoans() {
	fs := d.fs
	if d.folder == nil {
		fs.inodes[d.attr.Inode].returnLoan(d)
		return
	}
	for _, in := range fs.inodes {
		if in.lent != noDescriptor && d.contains(in.first) {
			in.returnLoan(in.first)
		}
	}
}

func (in *inode) returnLoan(d *dentry) {
	if in == nil || in.lent == noDescriptor || in.changed.Load() || d.gone.Load() {
		return
	}
	fs := in.fs
	if fs.call(&filewire.Request{Op: filewire.Open, Path: d.path()}) != nil || fs.reply.Handle == 0 {
		return
	}
	if fs.reply.Entries[0].Inode != in.number {
		fs.closeHandle(fs.reply.Handle, false)
		return
	}
	in.addHandle(fs.reply.Handle)
	in.usePages()
}
