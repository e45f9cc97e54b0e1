package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// change stops the sandbox, and gives the layer the state that next makes of the present one.
func (l *Layer) change(ctx context.Context, evicting bool, next func(*scan, State) (State, error)) error {
	return l.sandbox.Edit(func(evict func(Place, bool)) error {
		s, now, _, err := l.look(ctx)
		if err != nil {
			return err
		}
		to, err := next(s, now)
		if err != nil {
			return err
		}
		w := &writer{uppers: l.uppers}
		if evicting {
			w.evict = evict
		}
		if w.objects, err = l.objects.open(); err != nil {
			return err
		}
		defer w.objects.Close()
		return l.write(w, now, to)
	})
}

func (l *Layer) write(w *writer, from, to State) error {
	if err := w.write(from, to); err != nil {
		return err
	}
	for root := range l.uppers {
		if maps.Equal(basesOf(from, root), basesOf(to, root)) {
			continue
		}
		end, err := w.writeBases(root, to.Bases)
		if err != nil {
			clear(l.baseEnds) // whatever the files have now is read again
			clear(l.bases)
			return err
		}
		l.baseEnds[root] = end
	}
	l.bases = maps.Clone(to.Bases)
	time.Sleep(tick) // so that the sandbox's next write changes the stamp
	for p, e := range to.Entries {
		if e.Kind == tree.File && e != from.Entries[p] {
			written, _ := l.uppers[p.Root].Stat(p.Path) // without its stamp it is copied again
			l.copies[stampOf(written)] = copied{e.Object, e.Origin}
		}
	}
	return nil
}

// Rewind gives the layer the state of a checkpoint. What it has until then becomes one first.
func (l *Layer) Rewind(ctx context.Context, number int) error {
	if err := l.prepare(ctx); err != nil {
		return err
	}
	var to State
	err := l.change(ctx, true, func(s *scan, now State) (State, error) {
		if s.pinned != "" {
			return now, fmt.Errorf("git is at work in the sandbox; try again when it is done, or if none runs, remove %s there", s.pinned)
		}
		if len(differences(now, l.seen)) > 0 || l.Newest() == 0 {
			if err := l.keep(now); err != nil {
				return now, err
			}
		}
		to = l.load(number, func(_ Place, e Entry) bool { return e.Kind == tree.Whiteout || l.sandbox.LetsGo() })
		keepFolders(to, now)
		return to, nil
	})
	if err == nil {
		l.seen = to
	}
	return err
}

// keepFolders adds to a state the folders of another that only stand over the project's. One may be a working folder in the sandbox.
func keepFolders(to, from State) {
	for _, p := range sorted(from.Entries) {
		e, base := from.Entries[p], from.Bases[p]
		_, has := to.Entries[p]
		isProjects := p.Path == "" || tree.KindOf(base.Mode) == tree.Dir && to.Entries[parentOf(p)].Kind == tree.Dir
		isGitState := InGit(p) && slices.ContainsFunc(append(above(p), p), func(dir Place) bool { return layer.IsGitState(filepath.Base(dir.Path)) })
		if has || e.Kind != tree.Dir || !isProjects || isGitState || to.covers(p) {
			continue
		}
		if e.Marks = (layer.Marks{Implied: true}); p.Path != "" {
			e.Mode, to.Bases[p] = base.Mode&0o7777, base
		}
		to.Entries[p] = e
	}
}

// Freeze takes a checkpoint, and builds it in the upper folders that frozen has for a layer's folder, to be applied.
func (l *Layer) Freeze(ctx context.Context, frozen func(dir string) []string) (number int, err error) {
	if number, err = l.Keep(ctx); err != nil {
		return 0, err
	}
	if err := l.removeFrozen(); err != nil {
		return 0, err
	}
	l.pending = &apply{Time: time.Now(), From: number, State: l.seen}
	if err := journal.WriteFile(l.path(pendingFile), applyFormat, l.pending); err != nil {
		return 0, err
	}
	return number, l.build(l.seen, frozen(l.path(FrozenDir)), true)
}

// HasPending reports whether a history's folder has a frozen layer that is not yet settled.
func HasPending(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, pendingFile))
	return err == nil
}

// Settle ends what Freeze began. j is the run's last journal, which may be nil or an earlier one, and is complete.
// It reports whether there was an apply to settle.
func (l *Layer) Settle(ctx context.Context, j *journal.Journal) (settled bool, err error) {
	a := l.pending
	if a != nil && j != nil && j.Checkpoint == a.From && j.Started >= a.Time.UnixNano() {
		if err := l.settle(ctx, a, j); err != nil {
			return false, err
		}
		settled = true
	}
	if err := os.Remove(l.path(pendingFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return settled, err
	}
	l.pending = nil
	return settled, l.removeFrozen()
}

// settle stores what an undo needs before anything leaves the layer. After a crash, doing it again does no harm.
func (l *Layer) settle(ctx context.Context, a *apply, j *journal.Journal) error {
	a.take(j)
	if err := journal.WriteFile(l.path(applyPrefix+a.Token), applyFormat, a); err != nil {
		return err
	}
	l.applies = append(slices.DeleteFunc(l.applies, func(old *apply) bool { return old.Token == a.Token }), a)
	return l.shift(ctx, func(s *scan, now State) State {
		return a.settle(now, func(p Place, e Entry) bool {
			return e.Kind == tree.Whiteout || l.sandbox.LetsGo() && (!InGit(p) || !s.anyLock) && (e.Kind != tree.File || !l.isOpen(p))
		})
	})
}

// shift is change for what leaves the sandbox's work as it is, and so is no step of its own.
func (l *Layer) shift(ctx context.Context, next func(*scan, State) State) error {
	if _, _, _, err := l.look(ctx); err != nil {
		return err
	}
	var seen State
	err := l.change(ctx, false, func(s *scan, now State) (State, error) {
		to := next(s, now)
		// What the sandbox has done since the last checkpoint is still to get one.
		seen = to.clone()
		for _, p := range differences(l.seen, now) {
			if was, had := l.seen.Entries[p]; had {
				seen.Entries[p] = was
			} else {
				delete(seen.Entries, p)
			}
		}
		return to, nil
	})
	if err == nil {
		l.seen = seen
	}
	return err
}

// isOpen reports whether any process has a file of the layer open. Linux gives a lease only on one that none has.
func (l *Layer) isOpen(p Place) bool {
	return l.uppers[p.Root].With(p.Path, func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK) // which ends with fd
		return err
	}) != nil
}

// Unsettle comes before the undo of a journal. It gives the layer back what that applied, which is then a change again.
func (l *Layer) Unsettle(ctx context.Context, token string) error {
	at := slices.IndexFunc(l.applies, func(a *apply) bool { return a.Token == token && !a.Undone })
	if at < 0 {
		return nil // it never was settled, or an interrupted undo has come this far
	}
	a := l.applies[at]
	if err := l.shift(ctx, func(_ *scan, now State) State { return a.unsettle(now) }); err != nil {
		return err
	}
	a.Undone, a.Until = true, l.Newest()
	return journal.WriteFile(l.path(applyPrefix+token), applyFormat, a)
}
