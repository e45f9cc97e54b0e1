package secrets

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
)

const (
	journalVersion = 1
	revokeTimeout  = 5 * time.Second
)

type lease struct {
	ID      string    `json:"id"`
	Expires time.Time `json:"expires"`
}

// leases is a journal's file. It has no token and no value.
type leases struct {
	Version   int     `json:"version"`
	Address   string  `json:"address"`
	Namespace string  `json:"namespace,omitempty"`
	Leases    []lease `json:"leases"`
}

// journal is the leases of one run that are not yet revoked, in NAME.json.
// Whoever holds the lock on NAME.lock answers for them.
type journal struct {
	dir string

	mu   sync.Mutex
	lock *filelock.File // nil until the first lease
	file leases
}

func (j *journal) path() string { return strings.TrimSuffix(j.lock.Name(), ".lock") + ".json" }

// take locks a journal, and fails if its run is alive.
func (j *journal) take(name string) (err error) {
	j.lock, err = filelock.Try(filepath.Join(j.dir, name+".lock"), os.O_RDWR|os.O_CREATE)
	return err
}

// note adds a lease or changes its expiry. It is remembered for revoke even if
// it cannot be written.
func (j *journal) note(c *vaultClient, l lease) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	others := slices.DeleteFunc(j.file.Leases, func(old lease) bool { return old.ID == l.ID || old.over() })
	j.file = leases{Version: journalVersion, Address: c.address, Namespace: c.namespace, Leases: append(others, l)}
	if j.lock == nil {
		if err := os.MkdirAll(j.dir, 0o700); err != nil {
			return err
		}
		if err := j.take(rand.Text()); err != nil {
			return err
		}
	}
	return j.save()
}

// over reports whether Vault has ended the lease by itself.
func (l lease) over() bool { return time.Since(l.Expires) > time.Minute }

func (j *journal) save() error {
	if j.lock == nil {
		return nil
	}
	if len(j.file.Leases) == 0 {
		if err := os.Remove(j.path()); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	data, err := json.Marshal(j.file)
	if err != nil {
		return err
	}
	return atomicfile.Write(j.path(), data)
}

// revoke ends the leases that match, and keeps those that it could not end.
func (j *journal) revoke(ctx context.Context, c *vaultClient, match func(lease) bool) (failed error) {
	ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
	defer cancel()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.file.Leases = slices.DeleteFunc(j.file.Leases, func(l lease) bool {
		if l.over() || !match(l) {
			return l.over()
		}
		_, err := c.call(ctx, "sys/leases/revoke", &leaseCall{LeaseID: l.ID})
		if err != nil {
			failed = errors.Join(failed, fmt.Errorf("revoke the lease %s, which the next run tries again: %w", l.ID, err))
		}
		return err == nil
	})
	return errors.Join(failed, j.save())
}

func (j *journal) close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lock == nil {
		return
	}
	if _, err := os.Lstat(j.path()); errors.Is(err, fs.ErrNotExist) {
		_ = os.Remove(j.lock.Name())
	}
	j.lock.Close()
	j.lock = nil
}

// Sweep revokes the leases that dead runs left in dir, with the caller's token
// and only at the Vault that the caller is set up for. Others are kept until
// they expire. With nothing to do it costs one look at the folder.
func Sweep(ctx context.Context, dir string, env Environ) (err error) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), ".json")
		if j := (&journal{dir: dir}); ok && j.take(name) == nil {
			err = errors.Join(err, j.sweep(ctx, env))
			j.close()
		}
	}
	return err
}

func (j *journal) sweep(ctx context.Context, env Environ) error {
	data, err := os.ReadFile(j.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil // another start has just dealt with it
	}
	if err == nil {
		err = json.Unmarshal(data, &j.file)
	}
	if err == nil && j.file.Version != journalVersion {
		err = fmt.Errorf("it has version %d, and this Glassroom reads version %d", j.file.Version, journalVersion)
	}
	if err != nil {
		return fmt.Errorf("read the leases in %s: %w", j.path(), err)
	}
	client, err := newVaultClient(env)
	ours := err == nil && client.address == j.file.Address && client.namespace == j.file.Namespace
	if !ours && !slices.ContainsFunc(j.file.Leases, lease.over) {
		return nil
	}
	return j.revoke(ctx, client, func(lease) bool { return ours })
}
