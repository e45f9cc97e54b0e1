package local

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheTightestLimitOnMemoryCounts(t *testing.T) {
	const host = "MemTotal:  1000 kB\nMemFree:  1 kB\nMemAvailable:  800 kB\n"
	for name, c := range map[string]struct {
		files map[string]string
		want  Memory
	}{
		"no cgroup": {nil, Memory{800 << 10, 1000 << 10}},
		"v2, limited above": {map[string]string{
			"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "max\n", "sys/fs/cgroup/a/memory.max": "5000\n",
			"sys/fs/cgroup/a/memory.current": "4000\n", "sys/fs/cgroup/a/memory.stat": "shmem 9\ninactive_file 20\nactive_file 300\n",
		}, Memory{1320, 5000}},
		"v1, in a container": {map[string]string{
			"proc/self/cgroup": "0::/\n4:memory:/docker/x\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "4000\n", "sys/fs/cgroup/memory/memory.stat": "active_file 7\ntotal_active_file 100\n",
		}, Memory{1100, 5000}},
	} {
		root := t.TempDir()
		write := func(name, text string) {
			if err := os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700); err != nil {
				t.Fatal(err)
			} else if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		write("proc/meminfo", host)
		for name, text := range c.files {
			write(name, text)
		}
		if got := readMemory(root); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
