package fleet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/commands"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// This file is a build's last step: its start command runs in an ordinary sandbox, which is then saved.

const (
	readyTimeout = 10 * time.Minute
	// againAfter keeps a template that cannot be saved again from being tried at every create.
	againAfter = 10 * time.Minute
	maxLine    = 4 << 10
)

func failedToStart(format string, args ...any) error {
	return &templates.Failure{Step: templates.FinalizeStep, Message: fmt.Sprintf(format, args...)}
}

func (j *job) startAndSave(ctx context.Context) error {
	t := j.build.Template
	p, err := j.Policy(t)
	if err != nil {
		return err
	}
	about := About{Settings: Settings{TemplateID: t.ID, Timeout: 2 * readyTimeout, Private: true}, Template: t, Building: true}
	about.Template.Start, about.Template.Ready = "", ""
	about.Timeout = min(about.Timeout, cmp.Or(p.Limits.Time.Std(), about.Timeout))
	var info Info
	if err := j.whenThereIsRoom(ctx, func() (err error) { info, err = j.create(ctx, j.key, about, nil); return err }); err != nil {
		return err
	}
	s, err := j.Get(context.WithoutCancel(ctx), j.key, info.ID)
	if err != nil {
		return err
	}
	defer func() {
		j.warn("ending a build's sandbox", s.Kill(context.WithoutCancel(ctx), "its template's build has ended"))
	}()
	if err := j.runCommands(ctx, s); err != nil {
		return err
	}
	return j.save(ctx, s, p)
}

func (j *job) save(ctx context.Context, s Sandbox, p *policy.Policy) error {
	samples, err := s.Samples(ctx)
	if err != nil {
		return err
	}
	snapshot := newSnapshot(s.Info())
	snapshot.Build = buildName(&j.build)
	if p.Isolation != policy.MicroVM {
		err = s.Save(ctx, j.key, snapshot)
	}
	if p.Isolation == policy.MicroVM || refusal.Is(err, http.StatusNotImplemented) {
		j.log.Printf(templates.Warn, templates.FinalizeStep,
			"this server cannot save the sandbox's memory, so each create runs the start and ready commands")
		return nil
	}
	if j.build.Snapshot = snapshot.Folder; len(samples) > 0 {
		last := samples[len(samples)-1]
		j.build.SnapshotSize = last.Memory + 2*min(last.Disk, int64(p.Limits.Disk)) // the files are in both the archive and the state
	}
	return err
}

// runCommands returns once the ready command has succeeded, with nothing attached to the sandbox.
func (j *job) runCommands(ctx context.Context, s Sandbox) error {
	t := j.build.Template
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ports, err := s.Ports(ctx)
	if err != nil {
		return err
	}
	daemon := commands.Daemon{Ports: ports, User: t.StartUser, Dir: t.StartDir}
	if t.Start != "" {
		j.log.Printf(templates.Info, templates.FinalizeStep, "START %.500s", plain.Line(t.Start))
		process, err := daemon.Start(ctx, t.Start)
		if err != nil {
			return explainCommand(ctx, ports, "start", err)
		}
		ended := make(chan struct{})
		defer func() { cancel(nil); <-ended }()
		go func() {
			defer close(ended)
			defer process.Close()
			output := &lineWriter{log: j.log}
			code, err := process.Wait(output)
			if output.flush(); err == nil && code != 0 {
				cancel(failedToStart("the start command exited %d", code))
			}
		}()
	}
	if t.Ready == "" {
		return nil
	}
	j.log.Printf(templates.Info, templates.FinalizeStep, "READY %.500s", plain.Line(t.Ready))
	return explainCommand(ctx, ports, "ready", j.awaitReady(ctx, daemon))
}

// awaitReady logs the output of the first attempt that failed, and of the last if all did.
func (j *job) awaitReady(ctx context.Context, daemon commands.Daemon) error {
	waiting, cancel := context.WithTimeoutCause(ctx, readyTimeout, failedToStart("the ready command did not succeed within %s", readyTimeout))
	defer cancel()
	var attempts int
	var last firstBytes
	show := func() {
		if text := bytes.TrimSpace(last); len(text) > 0 {
			j.log.Printf(templates.Info, templates.FinalizeStep, "not ready yet: %s", text)
		}
	}
	err := daemon.AwaitReady(waiting, j.build.Template.Ready, func() io.Writer {
		if attempts++; attempts == 2 {
			show()
		}
		last = nil
		return &last
	})
	if err != nil {
		show()
	}
	return cmp.Or(context.Cause(ctx), err)
}

func explainCommand(ctx context.Context, ports Ports, which string, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	if refused, ok := errors.AsType[*commands.Refused](err); ok {
		return failedToStart("the %s command could not be run: %v", which, refused)
	}
	waiting, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if ended := ports.WhyEnded(waiting); ended != nil {
		return failedToStart("during the %s command: %v", which, ended)
	}
	return err
}

// firstBytes keeps the start of what is written to it.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxLine-len(*b))]...)
	return len(p), nil
}

// lineWriter logs a command's output.
type lineWriter struct {
	log  templates.Log
	line firstBytes
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		_, _ = w.line.Write(piece) // it never fails
		if bytes.HasSuffix(piece, []byte("\n")) {
			w.flush()
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	if len(w.line) > 0 {
		w.log.Printf(templates.Output, templates.FinalizeStep, "%s", bytes.TrimRight(w.line, "\r\n"))
	}
	w.line = w.line[:0]
}

// saveAgain replaces, in the background, a template's snapshot whose memory no longer fits, as after an upgrade.
func (f *Fleet) saveAgain(key keys.Key, b account.Build) {
	if _, tried := f.savedAgain.LoadOrStore(b.Snapshot, true); tried {
		return
	}
	time.AfterFunc(againAfter, func() { f.savedAgain.Delete(b.Snapshot) })
	f.background(func() {
		log, err := f.Account(key).OpenLog(b.ID)
		if err != nil {
			return // another front is at it
		}
		defer f.tidyLater(key.ID)
		defer log.Close()
		j := &job{Fleet: f, key: key, build: b, log: func(templates.LogEntry) {}}
		ctx, cancel := j.watch()
		defer cancel()
		if err = j.inTurn(ctx, j.startAndSave); err == nil {
			err = f.Account(key).ChangeBuild(b.Template.ID, b.ID, func(stored *account.Build) error {
				stored.Snapshot, stored.SnapshotSize = j.build.Snapshot, j.build.SnapshotSize
				return nil
			})
		}
		f.warn("saving template "+b.Template.Name+" again", err)
	})
}
