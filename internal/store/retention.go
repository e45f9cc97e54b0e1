package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

const (
	retentionFile    = "retention.json"
	retentionVersion = 1
	// expiredFile's time is when Expire last went through all runs.
	expiredFile = "retention.checked"
)

// retention is the user's setting. It lies in the state folder, which no project
// and no sandbox can write.
type retention struct {
	V       int   `json:"v"`
	Seconds int64 `json:"seconds"`
}

// Retention returns how long finished runs are kept. Zero means until they are removed.
func (s *Store) Retention() (time.Duration, error) {
	data, err := os.ReadFile(s.Path(retentionFile))
	if err != nil {
		return 0, ignoreMissing(err)
	}
	var r retention
	err = json.Unmarshal(data, &r)
	keep := time.Duration(r.Seconds) * time.Second
	if err != nil || r.V != retentionVersion || keep <= 0 || int64(keep/time.Second) != r.Seconds {
		return 0, fmt.Errorf("%s is damaged or of a later release, so all runs are kept; `glassroom retention TIME` replaces it",
			s.Path(retentionFile))
	}
	return keep, nil
}

// SetRetention changes the setting, and removes nothing.
func (s *Store) SetRetention(keep time.Duration) error {
	switch {
	case keep == 0:
		return ignoreMissing(os.Remove(s.Path(retentionFile)))
	case keep < time.Second:
		return fmt.Errorf("a retention of %s is too short; give at least 1s", keep)
	}
	data, _ := json.Marshal(retention{V: retentionVersion, Seconds: int64(keep / time.Second)}) // numbers always marshal
	return errors.Join(WriteFile(s.Path(retentionFile), append(data, '\n')), ignoreMissing(os.Remove(s.Path(expiredFile))))
}

// Expired reports whether a retention of keep lets the run go. Its age counts from
// the last change to run.json, so a late apply can be undone for as long as any other.
func (r *Run) Expired(keep time.Duration) bool {
	if stat, err := os.Lstat(r.Path(infoFile)); err != nil || time.Since(stat.ModTime()) < keep || r.Reload() != nil {
		return false
	}
	info := r.Info()
	// A run with a live marker is running, or crashed and waits to be cleaned up.
	return !info.State.Live() && !exists(r.liveMarker()) && !info.Evidence && !info.KeepsWorktree() &&
		!r.unapplied(info) && info.Changes.State != Conflicted
}

// Expire removes the runs that have outlived the retention, if one is set. It
// looks at most once an hour, and stops early when ctx ends.
func (s *Store) Expire(ctx context.Context) error {
	keep, err := s.Retention()
	if keep == 0 {
		return err
	}
	if last, err := os.Lstat(s.Path(expiredFile)); err == nil && time.Since(last.ModTime()).Abs() < min(time.Hour, keep/10) {
		return nil
	}
	ids, err := s.ids("runs")
	// So that calls which are all cut short still reach every run.
	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	for _, id := range ids {
		if ctx.Err() != nil {
			return err
		}
		err = errors.Join(err, (&Run{ID: id, store: s}).expire(keep))
	}
	return errors.Join(err, s.sweepIndexes(), WriteFile(s.Path(expiredFile), nil))
}

var errNotExpired = errors.New("the run has not expired")

func (r *Run) expire(keep time.Duration) error {
	if !r.Expired(keep) {
		return nil
	}
	// An undo may have brought its changes back before it was locked.
	err := r.RemoveIf(func() error {
		if !r.Expired(keep) {
			return errNotExpired
		}
		return nil
	})
	if errors.Is(err, errNotExpired) || errors.Is(err, ErrBusy) {
		return nil
	}
	return err
}
