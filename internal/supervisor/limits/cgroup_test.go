package limits

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestLocate(t *testing.T) {
	const v2 = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	const v1 = "31 24 0:27 /docker/x /my\\040groups/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
	for _, c := range []struct{ mounts, membership, unified, cpu string }{
		{v2, "0::/user.slice/a:b.scope\n", "/sys/fs/cgroup/user.slice/a:b.scope", ""},
		{v2, "0::/../outside\n", "", ""},
		{v1 + v2, "2:cpu,cpuacct:/docker/x/y\n0::/\n", "/sys/fs/cgroup", "/my groups/cpu/y"},
		{v1, "2:cpu,cpuacct:/docker/xy\n", "", ""},
	} {
		if h := locate(parseMounts(c.mounts), c.membership); h.unified != c.unified || h.legacy["cpu"] != c.cpu {
			t.Errorf("%q: found %q and %q", c.membership, h.unified, h.legacy["cpu"])
		}
	}
}

// Plain files stand in for a scope of a user to whom only memory and pids are delegated.
func TestScopeClaimsOnlyWhatItHas(t *testing.T) {
	dir := t.TempDir()
	want := map[string]string{"memory.max": "1073741824", "memory.swap.max": "0", "pids.max": "1424"}
	for file := range want {
		must(t, os.WriteFile(filepath.Join(dir, file), []byte("max"), 0o644))
	}
	c := scopeCgroup(dir, Spec{OwnKernel: true, Limits: policy.Limits{Memory: policy.GiB, CPUs: 2, Processes: 100, IO: 1 << 20}})
	if c.memory != dir || !c.pids || c.cpu || c.io || !strings.Contains(c.shortfall, "cpu, io. To delegate") {
		t.Errorf("got %+v", c)
	}
	for file, value := range want {
		if got := readText(filepath.Join(dir, file)); got != value {
			t.Errorf("%s holds %q, want %q", file, got, value)
		}
	}
}
