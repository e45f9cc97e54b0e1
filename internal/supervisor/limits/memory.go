package limits

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// fillRate is about how fast a program can take memory, in bytes a second. The
// watchdog looks again before that rate could reach the limit.
const fillRate = 4 << 30

// untilFull is how long it is safe not to look.
func untilFull(room int64) time.Duration {
	return min(max(time.Duration(float64(room)/fillRate*float64(time.Second)), 20*time.Millisecond), time.Second)
}

func (g *Group) watchMemory() {
	wasOver := false
	for used, took := int64(0), time.Duration(0); ; {
		if !g.sleep(min(max(untilFull(g.memory.Load()-used), 5*took), time.Second)) {
			return
		}
		if !wasOver && !g.awaitWork() {
			return
		}
		limit := g.memory.Load()
		// One reading can count a page twice, as processes fork and exit during it.
		if wasOver && g.spec.Killed != nil {
			used = g.killUntilWithin(limit)
		} else {
			began := time.Now()
			used = g.tree.memory(g.tree.processes(), limit)
			took = time.Since(began)
		}
		if used > limit && wasOver {
			g.OutOfMemory()
			for _, root := range g.tree.roots {
				_ = root.signal(unix.SIGKILL) // fails only if it has ended
			}
			return
		}
		wasOver = used > limit
	}
}

// memory adds up private pages, swap, and files that are kept in memory. An
// answer up to enough may count shared pages twice, which is far quicker.
func (t *tree) memory(processes []process, enough int64) int64 {
	files := t.filesInMemory(processes)
	var private, shared int64
	for _, p := range processes {
		status := readText(p.path("status"))
		private += field(status, "RssAnon:") + field(status, "VmSwap:")
		shared += field(status, "RssShmem:")
	}
	if rough := (private+shared)<<10 + files; rough <= enough {
		return rough
	}
	private, shared = 0, 0
	for _, p := range processes {
		if shares(p.pid, p.parent, kcmpVM) { // as a child does between vfork and exec
			continue
		}
		if rollup := readText(p.path("smaps_rollup")); rollup != "" {
			private += field(rollup, "Pss_Anon:") + field(rollup, "SwapPss:")
			shared += field(rollup, "Pss_Shmem:")
		} else {
			private += field(readText(p.path("status")), "RssAnon:")
		}
	}
	// Shared pages are mostly mappings of those same files.
	return private<<10 + max(shared<<10, files)
}

// memoryToShow is for a sample. A kernel of the sandbox's own has the workload's pages in one file, which
// its processes map. So no page tables need be walked to count each page once.
func (t *tree) memoryToShow(processes []process) int64 {
	if !t.ownKernel {
		return t.memory(processes, 0)
	}
	var private, shared int64
	for _, p := range processes {
		if !shares(p.pid, p.parent, kcmpVM) {
			status := readText(p.path("status"))
			private += field(status, "RssAnon:") + field(status, "VmSwap:")
			shared = max(shared, field(status, "RssShmem:"))
		}
	}
	return private<<10 + max(shared<<10, t.filesInMemory(processes))
}

// What two processes may have in common: an address space, and a table of descriptors.
const (
	kcmpVM    = 1
	kcmpFiles = 2
)

func shares(a, b int, what uintptr) bool {
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(a), uintptr(b), what, 0, 0, 0)
	return errno == 0 && order == 0
}

// memoryFiles are a sandbox's memfds, gVisor's memory among them, and its tmpfs
// mounts. Finding them is slow and measuring them is not, so they are kept.
type memoryFiles struct {
	memfds []string
	mounts []mount
	next   time.Time
}

func (t *tree) filesInMemory(processes []process) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if began := time.Now(); began.After(t.files.next) {
		t.files.find(processes)
		t.files.next = time.Now().Add(min(50*time.Since(began), 5*time.Second))
	}
	return t.files.size()
}

func (m *memoryFiles) size() int64 {
	var total int64
	var st unix.Stat_t
	counted := map[uint64]bool{}
	for _, link := range m.memfds {
		if isMemfd(link) && unix.Stat(link, &st) == nil && !counted[st.Ino] {
			total, counted[st.Ino] = total+st.Blocks*512, true
		}
	}
	for _, tmpfs := range m.mounts {
		var fs unix.Statfs_t
		if unix.Stat(tmpfs.point, &st) == nil && st.Dev == tmpfs.device && unix.Statfs(tmpfs.point, &fs) == nil {
			total += int64(fs.Blocks-fs.Bfree) * fs.Bsize
		}
	}
	return total
}

func isMemfd(link string) bool {
	target, _ := os.Readlink(link)
	return strings.HasPrefix(target, "/memfd:")
}

func (m *memoryFiles) find(processes []process) {
	m.memfds, m.mounts = nil, nil
	skipped := readMounts("self") // the host's own, which a sandbox may share
	for _, p := range processes {
		if p.parent != os.Getpid() && shares(p.pid, p.parent, kcmpFiles) {
			continue // as each of gVisor's stubs does
		}
		fds, _ := names(p.path("fd"))
		for _, fd := range fds {
			if link := p.path("fd/" + fd); isMemfd(link) {
				m.memfds = append(m.memfds, link)
			}
		}
		if p.parent != os.Getpid() {
			continue
		}
		for _, found := range readMounts(strconv.Itoa(p.pid)) {
			if found.kind == "tmpfs" && !slices.ContainsFunc(skipped, func(s mount) bool { return s.device == found.device }) {
				found.point = p.path("root" + found.point)
				m.mounts, skipped = append(m.mounts, found), append(skipped, found)
			}
		}
	}
}
