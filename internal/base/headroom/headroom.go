// Package headroom says whether the host has descriptors and threads left for one more sandbox. It runs on the host.
//
// A Go program dies when it is refused a thread, and a server that is out of descriptors cannot save
// its sandboxes. So one start too many could end them all, and it is refused well before that.
package headroom

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// An idle sandbox has about 20 of the server's descriptors, and 40 threads. A start needs more for a moment.
const (
	minDescriptors = 128
	minThreads     = 128
)

// Check returns an error for the operator, which names the limit to raise. What cannot be read is not known to be short.
func Check() error {
	var files, processes unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // these fail only for a bad pointer
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &processes)
	return host{root: os.DirFS("/"), uid: os.Getuid(), maxFiles: int64(files.Cur), maxUserThreads: int64(processes.Cur)}.check()
}

// host has limits of zero or less where there is none.
type host struct {
	root                     fs.FS
	uid                      int
	maxFiles, maxUserThreads int64
}

func (h host) check() error {
	threads := h.threads()
	return cmp.Or(
		short(h.descriptors(), h.maxFiles, minDescriptors, "descriptors", "`ulimit -Hn`, or LimitNOFILE of the service"),
		short(threads, h.number("proc/sys/kernel/pid_max"), minThreads, "process ids", "the sysctl kernel.pid_max"),
		short(threads, h.number("proc/sys/kernel/threads-max"), minThreads, "threads", "the sysctl kernel.threads-max"),
		h.checkUser(threads),
		h.checkCgroups(),
	)
}

// short keeps a tenth of a limit for the work of the sandboxes that run already. Of a low limit it keeps least, or half.
func short(used, limit, least int64, what, setting string) error {
	if limit <= 0 || used <= limit-max(limit/10, min(least, limit/2)) {
		return nil
	}
	return fmt.Errorf("%d of %d %s are in use; end some sandboxes, or raise %s", used, limit, what, setting)
}

func (h host) text(name string) string {
	data, _ := fs.ReadFile(h.root, name)
	return string(data)
}

// number is zero for a file that is missing, or says "max".
func (h host) number(name string) int64 { return firstNumber(h.text(name)) }

func firstNumber(text string) (n int64) {
	_, _ = fmt.Sscan(text, &n)
	return n
}

func numberAfter(text, mark string) int64 {
	_, rest, _ := strings.Cut(text, mark)
	return firstNumber(rest)
}

func (h host) descriptors() int64 {
	const folder = "proc/self/fd"
	if info, err := fs.Stat(h.root, folder); err == nil && info.Size() > 0 { // from Linux 6.2
		return info.Size()
	}
	entries, _ := fs.ReadDir(h.root, folder)
	return int64(len(entries))
}

// threads counts those of the whole machine.
func (h host) threads() int64 { return numberAfter(h.text("proc/loadavg"), "/") }

// checkUser counts the user's own threads, which is slow, only if all of the machine's would be too many.
func (h host) checkUser(all int64) error {
	check := func(used int64) error {
		return short(used, h.maxUserThreads, minThreads, "threads of this user", "`ulimit -u`, or LimitNPROC of the service")
	}
	if h.uid == 0 || check(all) == nil {
		return nil
	}
	var own int64
	entries, _ := fs.ReadDir(h.root, "proc")
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		if status := h.text("proc/" + entry.Name() + "/status"); numberAfter(status, "\nUid:") == int64(h.uid) {
			own += numberAfter(status, "\nThreads:")
		}
	}
	return check(own)
}

// checkCgroups looks at the caller's cgroup and all above it, where they are usually mounted.
func (h host) checkCgroups() error {
	for line := range strings.Lines(h.text("proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, own, _ := strings.Cut(rest, ":")
		if controller != "" && controller != "pids" { // v2, or v1
			continue
		}
		top := path.Join("sys/fs/cgroup", controller)
		for dir := path.Join(top, own); strings.HasPrefix(dir, top); dir = path.Dir(dir) {
			used, limit := h.number(dir+"/pids.current"), h.number(dir+"/pids.max")
			if err := short(used, limit, minThreads, "threads of the cgroup /"+dir, "its pids.max, which is systemd's TasksMax"); err != nil {
				return err
			}
		}
	}
	return nil
}
