package budget

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
)

const ledgerVersion = 1

// ledgerState is what has been spent, and what calls in flight may yet spend.
type ledgerState struct {
	Version      int           `json:"version"`
	Day          period        `json:"day"`
	Month        period        `json:"month"`
	Reservations []reservation `json:"holds"`
}

type period struct {
	Name  string `json:"name"` // a date, or a year and month, in UTC
	Spent amount `json:"spent"`
}

// reservation is the most that one call is expected to cost. It is on disk before the
// call is sent, and is charged in full if its run dies.
type reservation struct {
	Owner int64  `json:"owner"`
	Call  int64  `json:"call"`
	Most  amount `json:"most"`
}

func (k *ledgerState) charge(a amount) {
	k.Day.Spent, k.Month.Spent = k.Day.Spent.plus(a), k.Month.Spent.plus(a)
}

func (k *ledgerState) release(owner, call int64) {
	k.Reservations = slices.DeleteFunc(k.Reservations, func(h reservation) bool { return h.Owner == owner && h.Call == call })
}

func (k *ledgerState) reserved() (sum amount) {
	for _, h := range k.Reservations {
		sum = sum.plus(h.Most)
	}
	return sum
}

// turn starts a new period. A clock set back does not.
func (p *period) turn(name string) {
	if name > p.Name {
		*p = period{Name: name}
	}
}

// ledger is books in a file that concurrent runs share. Byte 0 of its lock
// file guards the books. Each run also locks the byte at its owner number,
// which the kernel frees however the run ends.
type ledger struct {
	path  string
	owner int64
	lock  *filelock.File // opened at the first paid call
}

func newLedger(dir, name string) *ledger {
	return &ledger{path: filepath.Join(dir, url.QueryEscape(name)+".json"), owner: 1 + rand.Int64N(1<<52)}
}

// update runs change on the current books and keeps the result if it asks to.
func (l *ledger) update(now time.Time, change func(*ledgerState) (save bool)) error {
	if err := l.open(); err != nil {
		return err
	}
	if err := l.lock.LockByte(0, true); err != nil {
		return err
	}
	defer l.lock.UnlockByte(0)

	k, err := l.read()
	if err != nil {
		return err
	}
	// The dead are charged first: their calls belong to the period that they died in.
	k.Reservations = slices.DeleteFunc(k.Reservations, func(h reservation) bool {
		dead := !l.alive(h.Owner)
		if dead {
			k.charge(h.Most)
		}
		return dead
	})
	k.Day.turn(now.UTC().Format(time.DateOnly))
	k.Month.turn(now.UTC().Format("2006-01"))
	if !change(&k) {
		return nil
	}
	data, err := json.Marshal(k)
	if err != nil {
		return err
	}
	return atomicfile.Write(l.path, data)
}

func (l *ledger) open() error {
	if l.lock != nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return err
	}
	var err error
	if l.lock, err = filelock.Open(l.path+".lock", os.O_RDWR|os.O_CREATE); err != nil {
		return err
	}
	if err := l.lock.LockByte(l.owner, false); err != nil {
		l.close()
		return err
	}
	return nil
}

func (l *ledger) read() (ledgerState, error) {
	data, err := os.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return ledgerState{Version: ledgerVersion}, nil
	}
	if err != nil {
		return ledgerState{}, err
	}
	var k ledgerState
	if err := json.Unmarshal(data, &k); err != nil {
		return k, fmt.Errorf("%s is damaged (%w); delete it to count from zero", l.path, err)
	}
	if k.Version != ledgerVersion {
		return k, fmt.Errorf("%s has version %d, and this Glassroom reads version %d; upgrade Glassroom", l.path, k.Version, ledgerVersion)
	}
	return k, nil
}

func (l *ledger) alive(owner int64) bool {
	if owner == l.owner {
		return true
	}
	locked, _ := l.lock.ByteIsLocked(owner)
	return locked
}

func (l *ledger) close() {
	if l.lock != nil {
		l.lock.Close()
		l.lock = nil
	}
}
