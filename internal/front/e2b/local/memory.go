package local

import (
	"os"
	"path"
	"strconv"
	"strings"
)

// Memory is what the server and its sandboxes can have, in bytes. Free includes the caches that Linux would drop.
type Memory struct{ Free, Total int64 }

// cgroupFiles are the names in one version of cgroups.
type cgroupFiles struct{ mount, limit, usage, statPrefix string }

var (
	cgroupV1 = cgroupFiles{"/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
	cgroupV2 = cgroupFiles{"/sys/fs/cgroup", "memory.max", "memory.current", ""}
)

// readMemory returns the tightest of the host and of each cgroup around the server. root is "/" but in tests.
func readMemory(root string) Memory {
	read := func(name ...string) string {
		data, _ := os.ReadFile(path.Join(root, path.Join(name...))) // what cannot be read sets no limit
		return string(data)
	}
	info := read("/proc/meminfo")
	tightest := Memory{numberAfter(info, "MemAvailable:") << 10, numberAfter(info, "MemTotal:") << 10}
	files, own := ownCgroup(read("/proc/self/cgroup"))
	for dir, last := own, ""; dir != last; dir, last = path.Dir(dir), dir {
		limit := numberAfter(read(files.mount, dir, files.limit), "")
		if limit == 0 || limit >= tightest.Total {
			continue
		}
		stat := read(files.mount, dir, "memory.stat")
		caches := numberAfter(stat, files.statPrefix+"inactive_file ") + numberAfter(stat, files.statPrefix+"active_file ")
		tightest = Memory{min(tightest.Free, limit-numberAfter(read(files.mount, dir, files.usage), "")+caches), limit}
	}
	return tightest
}

func ownCgroup(list string) (cgroupFiles, string) {
	files, own := cgroupV2, "/"
	for line := range strings.Lines(list) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case strings.Contains(","+fields[1]+",", ",memory,"):
			return cgroupV1, fields[2]
		case fields[1] == "":
			own = fields[2]
		}
	}
	return files, own
}

// numberAfter reads the number that follows a label at the start of a line. It is zero if there is none.
func numberAfter(text, label string) int64 {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, label); ok {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, _ := strconv.ParseInt(number, 10, 64)
			return n
		}
	}
	return 0
}
