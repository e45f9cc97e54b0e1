package kernelfs

import (
	"iter"
	"slices"

	"gvisor.dev/gvisor/pkg/errors/linuxerr"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// Each listing that was needed earns a guess at the next, and each guess that was right earns more.
// So a scan soon gets whole subtrees at once, and other work wastes little.
const (
	creditForRightGuess = 3
	maxListCredit       = 32
	// scanning is the credit from which a folder is listed at the first miss.
	scanning = 12
)

// list brings all the entries of a folder up to date.
func (d *dentry) list() error {
	fs := d.fs
	if d.gone.Load() {
		return linuxerr.ENOENT
	} else if d.local != nil {
		return nil
	}
	guesses, paths := d.guessFolders()
	request := filewire.Request{Op: filewire.List, Path: d.path(), Other: paths}
	if d.isListenedTo() {
		request.Flags = filewire.Watched
	}
	if err := fs.call(&request); err != nil {
		return d.failed(err)
	}
	l, rest := d.startListing(fs.reply.Entries)
	if l == nil {
		return linuxerr.ENOENT
	}
	for rest = l.add(rest); fs.reply.More; rest = l.add(fs.reply.Entries) {
		request.Flags |= filewire.More
		if err := fs.call(&request); err != nil {
			return err
		}
	}
	l.finish()
	for _, guess := range guesses {
		if len(rest) == 0 {
			break
		}
		fs.listCredit--
		if l, rest = guess.startListing(rest); l != nil {
			rest = l.add(rest)
			l.finish()
			guess.folder.guessed = true
		}
		for len(rest) > 0 && !rest[0].Head {
			rest = rest[1:]
		}
	}
	fs.earnListings(1)
	return nil
}

// listing is one that is being taken in.
type listing struct {
	*dentry
	first   uint64 // the clock of its first reply
	partial bool
	// bare has the bare entries, which are not seen. It is nil if the folder had no children.
	bare map[string]bool
}

// startListing takes in the head of a listing, and returns nil if that is not d.
func (d *dentry) startListing(entries []filewire.Entry) (l *listing, rest []filewire.Entry) {
	head := &entries[0]
	if head.Bare {
		d.folder.unguessable = true
	}
	if head.Bare || d.gone.Load() || d.retake(head) != d || d.kind() != head.Kind() {
		return nil, entries[1:]
	}
	l = &listing{dentry: d, first: d.fs.clock, partial: head.Partial}
	if len(d.folder.children) > 0 {
		l.bare = map[string]bool{}
	} else if count := slices.IndexFunc(entries[1:], func(e filewire.Entry) bool { return e.Head }); count > 0 {
		d.folder.children = make(map[string]*dentry, count)
	}
	return l, entries[1:]
}

// add takes in entries up to the next head.
func (l *listing) add(entries []filewire.Entry) (rest []filewire.Entry) {
	for ; len(entries) > 0 && !entries[0].Head; entries = entries[1:] {
		if l.update(&entries[0]); l.bare != nil && entries[0].Bare {
			l.bare[entries[0].Name] = true
		}
	}
	return entries
}

func (l *listing) finish() {
	f := l.folder
	f.listed, f.listedAt, f.partial, f.misses = l.first, now(), l.partial, 0
	if l.bare != nil {
		for name, child := range f.children {
			if child.seen < l.first && !l.bare[name] {
				l.vanish(name)
			}
		}
	}
	l.fs.cached -= len(f.absent)
	f.absent = nil
}

// listed reports whether the children are the folder's entries, with their kinds.
func (d *dentry) listed() bool {
	if !d.unchangedSince(d.folder.listed) {
		return false
	}
	for _, child := range d.sorted() {
		if child.seen == 0 && child.local == nil {
			return false
		}
	}
	return true
}

// canKeepListing reports whether a folder's entries are likely to be watched, once they are listed.
func (d *dentry) canKeepListing() bool {
	f := d.folder
	return f.since != never || f.listed == 0 && !f.unguessable && d.parent != nil && d.parent.folder.since != never
}

// listIfWorthIt is called before a request about one name in d. After a few, the rest are likely to follow.
func (d *dentry) listIfWorthIt() (listed bool) {
	f := d.folder
	if !d.canKeepListing() {
		return false
	}
	const bytesPerMiss = 2048 // of the folder, for some sixty names
	enough := max(d.attr.Size/bytesPerMiss, 2)
	if d.fs.listCredit >= scanning {
		enough /= 16
	}
	if f.misses++; int64(f.misses) <= enough {
		return false
	}
	f.misses = 0
	return d.list() == nil
}

func (d *dentry) noteUse() {
	if d.folder.guessed {
		d.fs.earnListings(creditForRightGuess)
	}
	d.folder.used, d.folder.guessed = true, false
}

func (fs *filesystem) earnListings(credit int) {
	fs.listCredit = min(fs.listCredit+credit, maxListCredit)
}

// guessFolders returns the folders whose listings a scan would need after d's, and their paths.
func (d *dentry) guessFolders() (guesses []*dentry, paths string) {
	fs := d.fs
	if fs.listCredit < 2 || !d.canKeepListing() {
		return nil, ""
	}
	// A scan for attributes needs them afresh, where it needed them before.
	renewing, old := d.unchangedSince(d.folder.listed), max(now()-attrLife/2, fs.expired)
	var joined []byte
	enter := func(folder *dentry) bool { return folder.folder.used || !renewing && !isUsuallySkipped(folder.name) }
	for next := range d.following((*dentry).sortedFolders, enter) {
		f := next.folder
		if next.local != nil || f.unguessable || !next.current() || !next.canKeepListing() {
			continue
		}
		if !next.unchangedSince(f.listed) && (!renewing || f.used) || renewing && f.used && f.listedAt < old && f.watch != filewire.Exclusive {
			guesses, joined = append(guesses, next), appendListed(joined, next)
		}
		if len(guesses) == fs.listCredit || len(joined) > filewire.MaxPath/2 {
			break
		}
	}
	if len(joined) > filewire.MaxPath {
		return nil, ""
	}
	return guesses, string(joined)
}

func isUsuallySkipped(name string) bool { return name == "node_modules" || name[0] == '.' }

// appendListed adds a path to those of a batch.
func appendListed(joined []byte, d *dentry) []byte {
	if len(joined) > 0 {
		joined = append(joined, 0)
	}
	var room [256]byte
	path, _ := d.appendPath(room[:0])
	return append(joined, path...)
}

// following yields the cached names that a scan would come to after d, up to a thousand.
// Of the folders that are current, it goes into those that enter accepts, and takes their children.
func (d *dentry) following(children func(*dentry) []*dentry, enter func(*dentry) bool) iter.Seq[*dentry] {
	return func(yield func(*dentry) bool) {
		room := 1000
		var visit func(names []*dentry) bool
		visit = func(names []*dentry) bool {
			for _, next := range names {
				if room--; room == 0 || !yield(next) || next.folder != nil && next.current() && enter(next) && !visit(children(next)) {
					return false
				}
			}
			return true
		}
		if d.folder != nil && !visit(children(d)) {
			return
		}
		for at := d; at.parent != nil; at = at.parent {
			siblings := children(at.parent)
			place, found := slices.BinarySearchFunc(siblings, at, byName)
			if !found || !visit(siblings[place+1:]) {
				return
			}
		}
	}
}
