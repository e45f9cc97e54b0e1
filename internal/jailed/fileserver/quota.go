package fileserver

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

const (
	block = 4096
	// nameRoom covers a new entry, a new folder's first block, and the growth
	// of the folder that contains it.
	nameRoom = 3 * block
	// maxFileSize keeps sums of sizes far from overflow.
	maxFileSize = 1 << 56
)

// cost is what a file of this length counts for: its blocks, holes included,
// and one more for its inode and attributes.
func cost(size int64) int64 { return block + (min(size, maxFileSize)+block-1)&^(block-1) }

// quota bounds the disk that shares use. Every byte is written by this process,
// which hands out no descriptor of a file that can be written.
type quota struct {
	limit int64
	full  func()
	told  sync.Once

	mu       sync.Mutex
	used     int64
	accounts map[rawfs.ID]*account
}

// account is what one file is charged. It lasts while a node uses it or there
// is something to give back.
type account struct {
	// io is held from a charge until the change that it paid for is made, so
	// that a truncation cannot give back what a write is about to use.
	io sync.Mutex

	// quota.mu guards the rest.
	id      rawfs.ID
	holders int
	size    int64
	free    int64 // what the file took before the run, and is not charged for
	charged int64
}

func newQuota(limit int64, full func()) *quota {
	return &quota{limit: limit, full: full, accounts: map[rawfs.ID]*account{}}
}

// reserve takes bytes, which the caller returns with refund.
func (q *quota) reserve(bytes int64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.take(bytes)
}

func (q *quota) take(bytes int64) error {
	if bytes > q.limit-q.used {
		if q.full != nil {
			q.told.Do(q.full)
		}
		return unix.ENOSPC
	}
	q.used += bytes
	return nil
}

func (q *quota) refund(bytes int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used -= bytes
}

func (q *quota) left() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return max(q.limit-q.used, 0)
}

func (q *quota) accountOf(st *unix.Statx_t) *account {
	id := rawfs.IDOf(st)
	a := q.accounts[id]
	if a == nil {
		a = &account{id: id, size: int64(st.Size), free: cost(int64(st.Size))}
		if rawfs.Kind(st) == unix.S_IFREG {
			a.free = min(a.free, cost(int64(st.Blocks)*512)) // holes can be filled
		}
		q.accounts[id] = a
	}
	return a
}

// acquire returns the account of a file, until release.
func (q *quota) acquire(st *unix.Statx_t) *account {
	q.mu.Lock()
	defer q.mu.Unlock()
	a := q.accountOf(st)
	a.holders++
	return a
}

// release undoes acquire for the file that fd pins. A deleted file stays charged
// until its last user lets go, as that is when the disk gets its blocks back.
func (q *quota) release(a *account, fd int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if a.holders--; a.holders > 0 {
		return
	}
	if a.charged > 0 {
		if st, err := rawfs.Stat(fd); err != nil || st.Nlink > 0 {
			return
		}
	}
	q.used -= a.charged
	delete(q.accounts, a.id)
}

// adopt charges the whole of a file that exists, whatever the limit says.
func (q *quota) adopt(st *unix.Statx_t) {
	q.mu.Lock()
	defer q.mu.Unlock()
	a := q.accountOf(st)
	a.free = 0
	q.set(a, int64(st.Size))
}

// grow charges for a file to be written as far as end.
func (q *quota) grow(a *account, end int64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	size := max(a.size, end)
	if more := cost(size) - a.free - a.charged; more > 0 {
		if err := q.take(more); err != nil {
			return err
		}
		a.charged += more
	}
	a.size = size
	return nil
}

// settle charges for the length that the file at fd has turned out to have.
func (q *quota) settle(a *account, fd int) {
	if st, err := rawfs.Stat(fd); err == nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.set(a, int64(st.Size))
	}
}

func (q *quota) sizeOf(a *account) int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return a.size
}

// excludeGrowth notes that another writer has given a file this length. What that added is not charged for.
func (q *quota) excludeGrowth(a *account, size int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	a.free += max(cost(size)-cost(a.size), 0)
	if size < a.size {
		q.set(a, size)
	}
	a.size = size
}

// statFS shows the quota as the size of the disk.
func (s *share) statFS() (fs unix.Statfs_t, err error) {
	err = unix.Fstatfs(s.root.top(), &fs)
	switch {
	case err != nil || s.Mode == ReadOnly || fs.Bsize <= 0:
		return fs, err
	case s.isVolume():
		err = s.showLedger(&fs)
		return fs, err
	case s.Quota == "":
		return fs, nil
	}
	err = s.count()
	fs.Blocks = min(fs.Blocks, uint64(s.quota.limit/fs.Bsize))
	fs.Bavail = min(fs.Bavail, uint64(s.quota.left()/fs.Bsize))
	fs.Bfree = fs.Bavail
	return fs, err
}

func (q *quota) set(a *account, size int64) {
	charge := max(cost(size)-a.free, 0)
	q.used += charge - a.charged
	a.size, a.charged = size, charge
}

// count charges what the share contained at the start. It is put off until the first
// change, so that runs which only read do not pay for the scan.
func (s *share) count() error {
	if s.counted || s.Quota == "" || !s.layered() && !s.CountExisting || s.root.kind != unix.S_IFDIR {
		return nil
	}
	err := walkFolder(s.root.upper, "", func(_ string, st *unix.Statx_t) (bool, error) {
		if !isWhiteout(st) {
			s.quota.adopt(st)
		}
		return true, nil
	})
	if errors.Is(err, unix.ENOENT) {
		return unix.EAGAIN // the host is changing the folder
	}
	s.counted = err == nil
	return err
}
