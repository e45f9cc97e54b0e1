package limits

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// Disk is a soft limit on some folders together.
type Disk struct {
	Name    string // the key in the policy's limits
	Limit   policy.Size
	Folders []Folder
}

// Folder is a host folder, or file, that the sandbox writes.
type Folder struct {
	Path string
	// Inside is where the sandbox sees it, by which its deleted files are known.
	Inside string
	// Whole counts what was there at the start too. Otherwise only growth counts.
	Whole bool
}

const (
	diskEvery = 50 * time.Millisecond
	// freeFloor is the space that a sandbox must leave on a disk, or half of what
	// was free at the start if that is less.
	freeFloor = 1 << 30
	// inodeCost makes empty files count.
	inodeCost = 4096
	maxDepth  = 256
)

// WatchDisks raises a breach when a Disk stays over its limit, or the file system
// under it is nearly full. Call it before the workload starts. It is for a wall
// without a quota of its own.
func (g *Group) WatchDisks(disks ...Disk) error {
	var watches []*diskWatch
	for _, disk := range disks {
		w, err := newDiskWatch(disk, disks)
		if err != nil {
			return err
		}
		watches = append(watches, w)
	}
	for _, w := range watches {
		g.watchers.Go(func() {
			for g.sleep(diskEvery) {
				if detail := w.check(g); detail != "" {
					g.raise(Breach{w.Name, detail})
					return
				}
			}
		})
	}
	return nil
}

// diskWatch walks its folders only when their file systems have lost enough
// free space for the limit to be near, and otherwise seldom.
type diskWatch struct {
	Disk
	all     []Disk
	began   unix.Timespec
	volumes map[uint64]*volume

	baseline map[string]int64 // the size of each folder, once it has been walked
	slack    int64            // the loss of free space that calls for a walk
	next     time.Time        // when to walk anyway
	writers  writers
}

type volume struct {
	path        string
	first, last space
}

type space struct{ bytes, inodes int64 }

func (s space) minus(t space) int64 { return s.bytes - t.bytes + (s.inodes-t.inodes)*inodeCost }

func freeSpace(path string) (space, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(path, &fs)
	return space{int64(fs.Bavail) * fs.Bsize, int64(fs.Ffree)}, err
}

func newDiskWatch(disk Disk, all []Disk) (*diskWatch, error) {
	w := &diskWatch{
		Disk: disk, all: all, volumes: map[uint64]*volume{}, baseline: map[string]int64{},
		slack: int64(disk.Limit) / 8, next: time.Now().Add(10 * time.Second),
	}
	// Files are stamped by the coarse clock.
	if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &w.began); err != nil {
		return nil, err
	}
	for _, folder := range disk.Folders {
		var st unix.Stat_t
		free, err := freeSpace(folder.Path)
		if err := errors.Join(err, unix.Stat(folder.Path, &st)); err != nil {
			return nil, fmt.Errorf("watching the size of %s: %w", folder.Path, err)
		}
		w.volumes[st.Dev] = &volume{folder.Path, free, free}
	}
	return w, nil
}

// check says what is wrong, if anything.
func (w *diskWatch) check(g *Group) string {
	var lost int64 // since the start, by anyone
	for _, v := range w.volumes {
		free, err := freeSpace(v.path)
		if err != nil {
			continue
		}
		if free.bytes < min(freeFloor, v.first.bytes/2) {
			return fmt.Sprintf("was stopped as the disk of %s is nearly full", v.path)
		}
		w.slack -= max(v.last.minus(free), 0)
		lost += max(v.first.minus(free), 0)
		v.last = free
	}
	began := time.Now()
	if w.Limit == 0 || w.slack > 0 && began.Before(w.next) {
		return ""
	}
	used, blind := w.measure(g)
	if blind {
		// The workload can close a folder or a process to its own user.
		used = max(used, lost)
	}
	if w.overLimit(g, used) {
		return w.breach().Detail
	}
	w.slack = max(int64(w.Limit)-used, int64(w.Limit)/64)
	w.next = time.Now().Add(max(10*time.Second, 100*time.Since(began)))
	return ""
}

func (w *diskWatch) breach() Breach {
	return Breach{w.Name, fmt.Sprintf("wrote more than limits.%s (%v)", w.Name, w.Limit)}
}

// tally is the size of some files, each counted once.
type tally struct {
	began    unix.Timespec
	all, old int64 // old is the part in files from before the run
	blind    bool  // something could not be looked at
	seen     map[[3]uint64]bool
}

func (t *tally) add(st *unix.Statx_t) {
	if id := [3]uint64{uint64(st.Dev_major), uint64(st.Dev_minor), st.Ino}; st.Nlink != 1 {
		if t.seen[id] {
			return
		}
		t.seen[id] = true
	}
	size, born := int64(st.Blocks)*512+inodeCost, st.Btime
	if st.Mask&unix.STATX_BTIME == 0 {
		born = st.Ctime
	}
	t.all += size
	if born.Sec*1e9+int64(born.Nsec) < t.began.Nano() {
		t.old += size
	}
}

const statMask = unix.STATX_BASIC_STATS | unix.STATX_BTIME

// walk adds an entry and all below it. The workload is changing the tree, so no
// link is followed.
func (t *tally) walk(g *Group, dir int, name string, depth int) {
	var st unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, statMask, &st)
	if err != nil {
		t.blind = t.blind || !errors.Is(err, unix.ENOENT)
		return
	}
	t.add(&st)
	if st.Mode&unix.S_IFMT != unix.S_IFDIR || g.ctx.Err() != nil {
		return
	}
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		t.blind = t.blind || !errors.Is(err, unix.ENOENT)
		return
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	if depth == maxDepth {
		t.blind = true
		return
	}
	for {
		entries, err := folder.Readdirnames(1024)
		for _, entry := range entries {
			t.walk(g, fd, entry, depth+1)
		}
		if err != nil {
			return
		}
	}
}

func (w *diskWatch) measure(g *Group) (used int64, blind bool) {
	seen := map[[3]uint64]bool{}
	for _, folder := range w.Folders {
		t := tally{began: w.began, seen: seen}
		t.walk(g, unix.AT_FDCWD, folder.Path, 0)
		if _, ok := w.baseline[folder.Path]; !ok && !folder.Whole {
			w.baseline[folder.Path] = t.old
		}
		used += max(t.all-w.baseline[folder.Path], t.all-t.old)
		blind = blind || t.blind
	}
	deleted := tally{began: w.began, seen: seen}
	for _, p := range g.tree.processes() {
		fds, err := names(p.path("fd"))
		// The guest init closes itself to the workload, and so to an ordinary user.
		blind = blind || errors.Is(err, os.ErrPermission) && p.parent != os.Getpid() && p.state != 'Z'
		for _, fd := range fds {
			link := p.path("fd/" + fd)
			target, _ := os.Readlink(link)
			var st unix.Statx_t
			if strings.HasSuffix(target, " (deleted)") && w.owns(target) && unix.Statx(unix.AT_FDCWD, link, 0, statMask, &st) == nil &&
				st.Nlink == 0 {
				deleted.add(&st)
			}
		}
	}
	return used + deleted.all - deleted.old, blind
}

// owns reports whether a path inside lies in one of w's folders, and not in
// another Disk's folder below that.
func (w *diskWatch) owns(path string) bool {
	owner, longest := "", 0
	for _, disk := range w.all {
		for _, folder := range disk.Folders {
			if len(folder.Inside) > longest && strings.HasPrefix(path, folder.Inside+"/") {
				owner, longest = disk.Name, len(folder.Inside)
			}
		}
	}
	return owner == w.Name
}

// maxWriterKills bounds how often a sandbox that stays over a disk limit may grow further.
const maxWriterKills = 3

// writers stops the process that takes a Disk over its limit, so that the rest can go on and make room.
type writers struct {
	written map[[2]int64]int64 // by process id and birth, at the last walk
	used    int64              // at the last walk
	// tolerated is what the last killed writer left behind, and kills counts those since the disk was last under its limit.
	tolerated int64
	kills     int
}

// overLimit is given the result of each walk, and reports whether the sandbox must end.
func (w *diskWatch) overLimit(g *Group, used int64) bool {
	limit := int64(w.Limit)
	if g.spec.Killed == nil {
		return used > limit
	}
	grown := used - w.writers.used
	w.writers.used = used
	busiest, wrote := w.writers.busiest(g.tree)
	if used <= limit {
		w.writers.tolerated, w.writers.kills = 0, 0
		return false
	}
	w.writers.tolerated = min(w.writers.tolerated, used)
	isOffender := grown >= limit/128 && wrote >= grown/4
	if isOffender && w.writers.kills < maxWriterKills {
		busiest.Breach, busiest.Size = w.breach(), 0
		if g.kill(busiest) {
			w.writers.used, _ = w.measure(g)
			w.writers.tolerated, w.writers.kills = max(w.writers.used, used), w.writers.kills+1
			return false
		}
	}
	// The margin lets the others write a log, or the commands that make room.
	return used > max(limit, w.writers.tolerated)+limit/16
}

// busiest finds the process that has written most to disks since the last call.
func (w *writers) busiest(t *tree) (most suspect, wrote int64) {
	before := w.written
	w.written = map[[2]int64]int64{}
	for _, s := range t.suspects() {
		id := [2]int64{int64(s.pid), s.born}
		// A process's own total would include the children that it has waited for.
		threads, _ := names(procPath(s.pid, "task"))
		for _, thread := range threads {
			w.written[id] += field(readText(procPath(s.pid, "task/"+thread+"/io")), "write_bytes:")
		}
		if more := w.written[id] - before[id]; more > wrote {
			most, wrote = s, more
		}
	}
	return most, wrote
}
