package filelock

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(f *File, err error) *File {
	if err != nil {
		panic(err)
	}
	return f
}

func TestALockExcludesOthersUntilClose(t *testing.T) {
	dir := t.TempDir()
	first := must(Try(dir, os.O_RDONLY))
	// As a child has between fork and exec.
	inherited, _ := unix.Dup(int(first.Fd()))
	defer unix.Close(inherited)
	if _, err := Try(dir, os.O_RDONLY); !errors.Is(err, ErrBusy) {
		t.Errorf("Try gave %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := WaitShared(ctx, dir); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("WaitShared gave %v", err)
	}
	time.AfterFunc(10*time.Millisecond, func() { first.Close() })
	must(Wait(context.Background(), dir, os.O_RDONLY)).Close()
}

func TestReadersShare(t *testing.T) {
	dir := t.TempDir()
	defer must(WaitShared(t.Context(), dir)).Close()
	defer must(WaitShared(t.Context(), dir)).Close()
	if _, err := Try(dir, os.O_RDONLY); !errors.Is(err, ErrBusy) {
		t.Errorf("got %v", err)
	}
}

// onWait is a context that calls a function once its user has found the lock busy.
type onWait struct {
	context.Context
	asked int
	then  func()
}

func (c *onWait) Done() <-chan struct{} {
	if c.asked++; c.asked == 2 {
		c.then()
	}
	return c.Context.Done()
}

func TestAFileThatWasRemovedMeanwhileIsNotLocked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	first := must(Try(path, os.O_CREATE))
	ctx := &onWait{Context: t.Context(), then: func() {
		os.Remove(path)
		first.Close()
	}}
	if _, err := Wait(ctx, path, os.O_RDONLY); !errors.Is(err, ErrMoved) {
		t.Errorf("got %v", err)
	}
}

func TestBytesAreLockedApart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	a, b := must(Open(path, os.O_RDWR|os.O_CREATE)), must(Open(path, os.O_RDWR))
	defer b.Close()
	if err := errors.Join(a.LockByte(0, false), a.LockByte(1, true), b.LockByte(2, false)); err != nil {
		t.Fatal(err)
	}
	if err := b.LockByte(0, false); !errors.Is(err, ErrBusy) {
		t.Errorf("got %v", err)
	}
	a.UnlockByte(0)
	for at, want := range []bool{false, true, false} {
		if got, err := b.ByteIsLocked(int64(at)); got != want || err != nil {
			t.Errorf("byte %d: got %v, %v", at, got, err)
		}
	}
	a.Close()
	if err := b.LockByte(1, false); err != nil {
		t.Error(err)
	}
}
