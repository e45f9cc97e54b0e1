package kernelfs

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// listeners passes the host's changes on to inotify inside. A folder in which
// anything is watched is kept listed, and each difference becomes an event.
type listeners struct {
	// listening is true for such a folder once it has been listed.
	listening map[*dentry]bool
	polling   bool
	// telling is the change that is being announced, if any.
	telling heardChange
}

// pollEvery is the least pause between two looks at folders that the host does not report on.
const pollEvery = 250 * time.Millisecond

func (d *dentry) isListenedTo() bool { _, ok := d.fs.listening[d]; return ok }

func (d *dentry) isWatched() bool {
	watches := d.watches.Load()
	return watches != nil && watches.Size() > 0
}

// Watches is called only by inotify, and first before a watch is added.
func (d *dentry) Watches() *vfs.Watches {
	fs := d.fs
	fs.begin()
	defer fs.mu.Unlock() // what is left for later would call inotify, which is locked
	if !d.gone.Load() {
		fs.listenTo(d)
	}
	d.watches.CompareAndSwap(nil, &vfs.Watches{})
	return d.watches.Load()
}

// OnZeroWatches leaves it to poll to notice.
func (*dentry) OnZeroWatches(context.Context) {}

func (fs *filesystem) listenTo(d *dentry) {
	if d.folder == nil && d.parent != nil {
		d = d.parent
	}
	if fs.listening == nil {
		fs.listening = map[*dentry]bool{}
	}
	if !d.isListenedTo() {
		fs.listening[d] = false
		d.look()
	}
	if !fs.polling {
		fs.polling = true
		go fs.poll()
	}
}

// look brings a folder that is listened to up to date, or a share that is one file.
func (d *dentry) look() {
	fs := d.fs
	if d.folder == nil {
		_ = d.walk("")
		return
	}
	if fs.listening[d] && (d.reach(nil) != d || d.listed() && !d.holdsLinked()) {
		return
	}
	if d.list() == nil && d.isListenedTo() {
		fs.listening[d] = true
	}
}

func (d *dentry) holdsLinked() bool {
	for _, child := range d.folder.children {
		if child.traits.Linked && !child.traits.Own {
			return true
		}
	}
	return false
}

func (d *dentry) isStillWanted() bool {
	if d.gone.Load() {
		return false
	}
	wanted := d.isWatched()
	if d.folder != nil && !wanted {
		for _, child := range d.folder.children {
			wanted = wanted || child.folder == nil && child.isWatched()
		}
	}
	return wanted
}

// poll runs while anything is listened to.
func (fs *filesystem) poll() {
	ctx := fs.kernel.SupervisorContext()
	// A folder is let go only when it was not wanted twice, as Watches comes before the watch.
	var doubted map[*dentry]bool
	for next := now() + pollEvery; ; {
		fs.client.AwaitPending(max(next-now(), 0))
		fs.pollMu.Lock()
		fs.begin()
		var folders []*dentry
		if now() >= next {
			folders = slices.Collect(maps.Keys(fs.listening))
		}
		fs.polling = len(fs.listening) > 0 || len(fs.later) > 0
		polling := fs.polling
		fs.end(ctx)
		fs.pollMu.Unlock()
		if !polling {
			return
		}
		if began := now(); began >= next {
			doubted = fs.lookAt(ctx, folders, doubted)
			next = now() + max(pollEvery, 9*(now()-began))
		} else {
			time.Sleep(time.Millisecond) // so that a burst of changes comes in batches
		}
	}
}

func (fs *filesystem) lookAt(ctx context.Context, folders []*dentry, doubted map[*dentry]bool) map[*dentry]bool {
	unwanted := map[*dentry]bool{}
	for some := range slices.Chunk(folders, 16) {
		fs.pollMu.Lock()
		fs.begin()
		for _, d := range some {
			if unwanted[d] = !d.isStillWanted(); unwanted[d] && doubted[d] {
				delete(fs.listening, d)
			} else if !d.gone.Load() {
				d.look()
			}
		}
		fs.end(ctx)
		fs.pollMu.Unlock()
	}
	return unwanted
}

// heardChange is a change of the host's in a folder that is listened to.
type heardChange struct {
	folder *dentry
	filewire.Change
}

func (h heardChange) announce() {
	if h.folder.reach(nil) == h.folder && !h.folder.gone.Load() {
		fs := h.folder.fs
		fs.telling = h
		_ = h.folder.walk(h.Name) // a folder that cannot be read has no more to tell
		fs.telling = heardChange{}
	}
}

// told returns the host's events for d's name, if they are why it is being asked for.
func (d *dentry) told() filewire.Change {
	if h := d.fs.telling; h.folder != nil && h.folder == d.parent && h.Name == d.name {
		return h.Change
	}
	return filewire.Change{}
}

func (d *dentry) dirBit() uint32 {
	if d.folder != nil {
		return unix.IN_ISDIR
	}
	return 0
}

// notify sends an event about a name in d, or about d itself, once the call ends.
func (d *dentry) notify(name string, events uint32) {
	if watches := d.watches.Load(); watches != nil {
		const hosts = 1 << 31 // sets the host's cookies apart from the kernel's own
		var cookie uint32
		if events&unix.IN_MOVED_FROM != 0 {
			cookie = d.fs.telling.Left | hosts
		} else if events&unix.IN_MOVED_TO != 0 {
			cookie = d.fs.telling.Came | hosts
		}
		d.fs.later = append(d.fs.later, func(ctx context.Context) { watches.Notify(ctx, name, events, cookie, vfs.InodeEvent, false) })
	}
}

func (d *dentry) notifyWithParent(events uint32) {
	if d.parent != nil && !d.gone.Load() {
		d.parent.notify(d.name, events|d.dirBit())
	}
	d.notify("", events|d.dirBit())
}

// announceNew tells of a name that the host has made, or put over another.
func (d *dentry) announceNew(replacing bool) {
	switch told := d.told().Mask; {
	case !d.fs.listening[d.parent] || d.traits.Bare:
	case replacing || told&unix.IN_MOVED_TO != 0:
		d.notifyWithParent(unix.IN_MOVED_TO)
	default:
		d.notifyWithParent(unix.IN_CREATE)
		if d.kind() == unix.S_IFREG {
			d.announceChange(d.attr.Size > 0 || told == 0, false)
		}
	}
}

// announceLeft tells that the host has removed a name, or moved it away.
func (d *dentry) announceLeft() {
	if d.told().Mask&unix.IN_MOVED_FROM == 0 {
		d.parent.notify(d.name, unix.IN_DELETE|d.dirBit())
		return
	}
	d.parent.notify(d.name, unix.IN_MOVED_FROM|d.dirBit())
	d.notify("", unix.IN_MOVE_SELF)
}

func (d *dentry) announceChange(modified, modeChanged bool) {
	listened := d
	if d.parent != nil {
		listened = d.parent
	}
	if !listened.isListenedTo() {
		return
	}
	told := d.told().Mask
	// The host may have used the number of a file that it removed for a new one.
	if told&unix.IN_MOVED_TO != 0 && d.folder == nil {
		d.parent.notify(d.name, unix.IN_MOVED_TO)
	}
	if modified {
		d.notifyWithParent(unix.IN_MODIFY)
	}
	if modeChanged || told&unix.IN_ATTRIB != 0 {
		d.notifyWithParent(unix.IN_ATTRIB)
	}
	// Where the host tells nothing, there is no knowing when its writer is done.
	if told&unix.IN_CLOSE_WRITE != 0 || modified && told == 0 {
		d.notifyWithParent(unix.IN_CLOSE_WRITE)
	}
}

func (d *dentry) announceGone() {
	if watches := d.watches.Load(); watches != nil {
		if d.folder == nil {
			d.notify("", unix.IN_ATTRIB)
		}
		d.fs.later = append(d.fs.later, watches.HandleDeletion)
	}
}

// InotifyWithParent is called by the kernel, without mu, for what is done to an open file.
func (d *dentry) InotifyWithParent(ctx context.Context, events, cookie uint32, kind vfs.EventType) {
	d.fs.namesMu.RLock()
	parent, name := d.parent, d.name
	d.fs.namesMu.RUnlock()
	if parent != nil {
		if watches := parent.watches.Load(); watches != nil {
			watches.Notify(ctx, name, events|d.dirBit(), cookie, kind, d.gone.Load())
		}
	}
	if watches := d.watches.Load(); watches != nil {
		watches.Notify(ctx, "", events|d.dirBit(), cookie, kind, d.gone.Load())
	}
}
