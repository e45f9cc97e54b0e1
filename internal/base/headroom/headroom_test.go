package headroom

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func roomy() host {
	root := fstest.MapFS{}
	for name, text := range map[string]string{
		"proc/loadavg":                   "0.10 0.20 0.30 2/9000 4242\n",
		"proc/sys/kernel/pid_max":        "10000\n",
		"proc/sys/kernel/threads-max":    "10000\n",
		"proc/self/fd/0":                 "",
		"proc/self/fd/1":                 "",
		"proc/self/cgroup":               "8:pids:/c\n4:memory:/m\n0::/a/b\n",
		"proc/7/status":                  "Name:\tours\nUid:\t1000\t1000\t1000\t1000\nThreads:\t1800\n",
		"proc/8/status":                  "Name:\ttheirs\nUid:\t0\t0\t0\t0\nThreads:\t7200\n",
		"sys/fs/cgroup/a/b/pids.max":     "max\n",
		"sys/fs/cgroup/a/b/pids.current": "1800\n",
		"sys/fs/cgroup/a/pids.max":       "2000\n",
		"sys/fs/cgroup/a/pids.current":   "1800\n",
		"sys/fs/cgroup/pids/c/pids.max":  "2000\n",
	} {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return host{root: root, uid: 1000, maxFiles: 4, maxUserThreads: 2000}
}

func TestEachLimitRefusesJustPastItsReserve(t *testing.T) {
	if err := roomy().check(); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ file, text, want string }{
		{"proc/self/fd/2", "", "3 of 4 descriptors"},
		{"proc/sys/kernel/pid_max", "9990", "kernel.pid_max"},
		{"proc/sys/kernel/threads-max", "9990", "kernel.threads-max"},
		{"proc/9/status", "\nUid:\t1000\nThreads:\t1\n", "1801 of 2000 threads of this user"},
		{"sys/fs/cgroup/a/pids.current", "1801", "cgroup /sys/fs/cgroup/a "},
		{"sys/fs/cgroup/pids/c/pids.current", "1801", "cgroup /sys/fs/cgroup/pids/c "},
	} {
		h := roomy()
		h.root.(fstest.MapFS)[c.file] = &fstest.MapFile{Data: []byte(c.text)}
		if err := h.check(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s: got %v, want %q", c.file, err, c.want)
		}
	}
}

func TestWhatIsUnknownOrUnlimitedIsNotShort(t *testing.T) {
	if err := (host{root: fstest.MapFS{}, uid: 1000, maxFiles: 1024, maxUserThreads: -1}).check(); err != nil {
		t.Error(err)
	}
}

func TestThisHostIsCounted(t *testing.T) {
	h := host{root: os.DirFS("/")}
	h.threads() // the first file that is opened starts Go's poller, which has descriptors
	before := h.descriptors()
	f, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if after := h.descriptors(); after != before+1 || h.threads() < 2 {
		t.Errorf("%d descriptors, then %d; %d threads", before, after, h.threads())
	}
}
