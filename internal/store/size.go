package store

import (
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"
)

const (
	// Large is the size of all runs at which the user is told of it.
	Large = 500 << 20
	// recount is how much must be added before all runs are measured again.
	recount = 32 << 20
	// measuring bounds the time that a measurement takes.
	measuring = time.Second

	sizeFile    = "size.json"
	sizeVersion = 1
)

// tally estimates the size of all runs, so that no run has to read the others.
// Each adds what it wrote. Nothing is taken off until the next measurement.
type tally struct {
	V        int   `json:"v"`
	Measured int64 `json:"measured"`
	Added    int64 `json:"added"`
	Told     bool  `json:"told"`
}

// changeTally holds the tally's lock while change runs. A tally that is missing or
// cannot be read is made again, and calls for a measurement.
func (s *Store) changeTally(change func(*tally)) error {
	f, err := OpenLocked(s.Path(sizeFile), 0)
	if err != nil {
		return err
	}
	defer f.Close()
	var t tally
	if json.NewDecoder(io.LimitReader(f, 1<<10)).Decode(&t) != nil || t.V != sizeVersion {
		t = tally{V: sizeVersion, Added: Large}
	}
	before := t
	if change(&t); t == before {
		return nil
	}
	data, _ := json.Marshal(t) // numbers always marshal
	if _, err := f.WriteAt(data, 0); err != nil {
		return err
	}
	return f.Truncate(int64(len(data)))
}

// count adds a path of a run to the tally. A failure only delays a hint.
func (s *Store) count(path string) {
	size := diskUsage(path)
	_ = s.changeTally(func(t *tally) { t.Added += size })
}

// written is what to count of a run that ends. A run that continues another has
// that one's layer and home, which were counted then.
func (r *Run) written() string {
	if r.Info().Continues != "" {
		return r.RecordPath()
	}
	return r.Dir()
}

// NewlyLarge returns the size of all runs if it has reached Large and no earlier call
// has said so, and otherwise 0. It measures only if the tally suggests that. With
// very many files, the size is that of those it had time for.
func (s *Store) NewlyLarge() (size int64, err error) {
	var due bool
	err = s.changeTally(func(t *tally) {
		if due = !t.Told && t.Added >= recount && t.Measured+t.Added >= Large; due {
			t.Added = 0 // so that runs which end meanwhile do not measure too
		}
	})
	if err != nil || !due {
		return 0, err
	}
	measured := diskUsage(s.Path("runs"))
	err = s.changeTally(func(t *tally) {
		if t.Measured = measured; measured >= Large && !t.Told {
			size, t.Told = measured, true
		}
	})
	return size, err
}

// Remeasure is for after runs have been removed. If the rest are well below
// Large, the user will be told again when they reach it.
func (s *Store) Remeasure() error {
	measured := diskUsage(s.Path("runs"))
	return s.changeTally(func(t *tally) {
		t.Measured, t.Added, t.Told = measured, 0, t.Told && measured >= Large/2
	})
}

// diskUsage adds up the blocks under a path, as far as it can read them in time.
// It follows no link, and a file with several names counts once.
func diskUsage(path string) int64 {
	ctx, cancel := context.WithTimeout(context.Background(), measuring)
	defer cancel()
	return diskUsageUntil(ctx, path)
}

func diskUsageUntil(ctx context.Context, path string) (size int64) {
	linked := map[uint64]bool{}
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return ctx.Err()
		}
		if info, err := entry.Info(); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			if !linked[stat.Ino] {
				size += stat.Blocks * 512
			}
			if stat.Nlink > 1 && !entry.IsDir() {
				linked[stat.Ino] = true
			}
		}
		return ctx.Err()
	})
	return size
}
