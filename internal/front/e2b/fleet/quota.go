package fleet

import (
	"bytes"
	"net/http"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

// What the host must have left for a sandbox to start, or to be stored.
const (
	memoryFloor = 256 << 20
	diskFloor   = 512 << 20
)

// takeRunning counts one more running sandbox. releaseRunning undoes it.
func (f *Fleet) takeRunning(key keys.Key) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.running[key.ID] >= key.Quota.Sandboxes:
		return key.Quota.ErrSandboxes()
	case f.total >= f.config.MaxSandboxes:
		return refusal.New(http.StatusServiceUnavailable, "the server is full, with %d sandboxes running; try again later", f.total)
	}
	f.running[key.ID]++
	f.total++
	return nil
}

func (f *Fleet) releaseRunning(owner string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.total--
	count(f.running, owner, -1)
}

// takeStored counts one more paused sandbox or snapshot. addStored undoes it.
func (f *Fleet) takeStored(key keys.Key) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stored[key.ID] >= key.Quota.Stored {
		return key.Quota.ErrStored()
	}
	f.stored[key.ID]++
	return nil
}

func (f *Fleet) addStored(owner string, n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	count(f.stored, owner, n)
}

func count(counts map[string]int, owner string, n int) {
	if counts[owner] += n; counts[owner] == 0 {
		delete(counts, owner)
	}
}

// checkMemory refuses a start on a host that has next to none left.
func checkMemory() error {
	info, _ := os.ReadFile("/proc/meminfo") // unreadable is not known to be low
	_, rest, _ := bytes.Cut(info, []byte("MemAvailable:"))
	number, _, _ := bytes.Cut(rest, []byte("kB"))
	if kiB, err := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64); err == nil && kiB<<10 < memoryFloor {
		return refusal.New(http.StatusServiceUnavailable, "the server is short of memory; try again later")
	}
	return nil
}

// checkDisk refuses to write size bytes if the state folder's disk would be nearly full.
func (f *Fleet) checkDisk(size int64) error {
	var stat unix.Statfs_t
	if unix.Statfs(f.path(), &stat) == nil && int64(stat.Bavail)*stat.Bsize < size+diskFloor {
		return refusal.New(http.StatusServiceUnavailable, "the server is short of disk space; try again later")
	}
	return nil
}
