package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

const (
	saveTimeout = 10 * time.Minute
	// cancelTimeout is how long a kernel has to notice that nobody reads what it saves.
	cancelTimeout = 30 * time.Second
)

func (g *instance) AllowSaving(from isolation.Saved) { g.saved = &from }

// planSaving gives the guest init a second socket, which leads nowhere. Each
// restore swaps the two, so that the old conversation ends before the new begins.
func (g *instance) planSaving(s *settings) {
	from := g.saved
	s.kernel.OneStream = from.OneStream
	if from.Files != nil {
		s.kernel.Files = g.kernel.Parcel.Add(from.Files)
	}
	if from.Memory != nil {
		var parts []helper.File
		for _, part := range from.Memory {
			path, err := os.Readlink(rawfs.ProcPath(int(part.Fd())))
			g.OK(err)
			if !filepath.IsAbs(path) { // a pipe, through which nothing can be changed
				path = ""
			}
			parts = append(parts, helper.File{File: part, Path: path})
		}
		s.kernel.Memory = g.lend(s, parts...)
	}
	var dead *os.File
	dead, s.kernel.Spare = g.Socket(g.kernel, unix.SOCK_STREAM)
	dead.Close()
	if from.Generation%2 == 1 {
		s.kernel.Control, s.kernel.Spare = s.kernel.Spare, s.kernel.Control
	}
}

// Save gives the kernel pipes and no file, so that it can neither write more
// than the writers take nor change it afterwards.
func (g *instance) Save(ctx context.Context, files io.Writer, memory [wall.MemoryParts]io.Writer) (mapped []wall.Mapped, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	report := &prefixWriter{}
	var theirs []*os.File
	var copying sync.WaitGroup
	for _, to := range slices.Concat([]io.Writer{files}, memory[:], []io.Writer{report}) {
		out, in, err := largePipe()
		if err != nil {
			cancel(err)
			break
		}
		theirs = append(theirs, in)
		context.AfterFunc(ctx, func() { out.Close() })
		copying.Go(func() {
			if _, err := io.CopyBuffer(to, struct{ io.Reader }{out}, make([]byte, pipeBytes)); err != nil {
				cancel(err)
			}
		})
	}
	answered := make(chan struct{})
	context.AfterFunc(ctx, func() {
		select {
		case <-answered:
		case <-time.After(cancelTimeout):
			g.kernel.Kill()
		}
	})
	if err = ctx.Err(); err == nil {
		err = g.order(setup.Save, saveTimeout, theirs...)
	}
	close(answered)
	for _, f := range theirs {
		f.Close()
	}
	defer time.AfterFunc(cancelTimeout, func() { cancel(errors.New("the sandbox's kernel did not finish")) }).Stop()
	copying.Wait()
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil && report.Len() > 0:
		cause, _, _ := strings.Cut(report.String(), "\n") // a stack trace may follow
		return nil, fmt.Errorf("the sandbox's kernel says: %.300s", plain.Line(cause))
	case err != nil:
		return nil, err
	case json.Unmarshal([]byte(report.String()), &mapped) != nil:
		return nil, errors.New("the list of the files that its processes have mapped is too long, or damaged")
	}
	return mapped, nil
}

const pipeBytes = 256 << 10

func largePipe() (out, in *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, fmt.Errorf("making a pipe: %w", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeBytes) // a smaller one is only slower
	if err := unix.SetNonblock(ends[0], true); err != nil {
		return nil, nil, errors.Join(err, unix.Close(ends[0]), unix.Close(ends[1]))
	}
	return os.NewFile(uintptr(ends[0]), "pipe"), os.NewFile(uintptr(ends[1]), "pipe"), nil
}

// prefixWriter keeps the start of what is written to it.
type prefixWriter struct{ strings.Builder }

func (f *prefixWriter) Write(p []byte) (int, error) {
	const most = 2 << 20
	f.Builder.Write(p[:min(len(p), most-f.Len())])
	return len(p), nil
}
