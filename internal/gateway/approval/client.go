package approval

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Waiting returns the held requests of some runs, oldest first, with their
// bodies or without. A run that does not answer is left out, and is in the error.
func Waiting(ctx context.Context, runs []*store.Run, bodies bool) (all []Held, err error) {
	for _, run := range runs {
		r, runErr := ask(ctx, run, command{Brief: !bodies})
		if all = append(all, r.Held...); runErr != nil && !errors.Is(runErr, ErrNotHeld) {
			err = errors.Join(err, fmt.Errorf("run %s: %w", run.ID, runErr))
		}
	}
	slices.SortFunc(all, func(a, b Held) int { return a.Since.Compare(b.Since) })
	return all, err
}

// RunOf returns the run that would hold the request with an id.
func RunOf(st *store.Store, id string) (*store.Run, error) {
	runID, _, _ := strings.Cut(id, "-")
	run, err := st.Get(runID)
	if errors.Is(err, store.ErrNotFound) {
		return nil, ErrNotHeld
	}
	return run, err
}

// Get returns one held request of a run, whole.
func Get(ctx context.Context, run *store.Run, id string) (Held, error) {
	r, err := ask(ctx, run, command{Brief: true, Show: id})
	if err != nil {
		return Held{}, err
	}
	if i := slices.IndexFunc(r.Held, func(h Held) bool { return h.ID == id }); i >= 0 {
		return r.Held[i], nil
	}
	return Held{}, ErrNotHeld
}

// Send answers a held request of a run. via ends the sentence "it was approved …".
func Send(ctx context.Context, run *store.Run, id string, answer Answer, via string) error {
	_, err := ask(ctx, run, command{ID: id, Answer: answer, Via: via})
	return err
}

func ask(ctx context.Context, run *store.Run, c command) (response, error) {
	conn, err := run.Dial(ctx, SocketName)
	// The run has ended, or its policy never asks.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return response{}, ErrNotHeld
	}
	if err != nil {
		return response{}, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return exchange(conn, c)
}
