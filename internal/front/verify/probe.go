// Package verify is `glassroom verify`. It derives probes from a policy, tries
// each in a real sandbox, and tries it again with the wall open. It runs on the
// host, and aims only at files, processes and listeners that it has made.
package verify

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Config says what to verify.
type Config struct {
	Policy *policy.Policy
	// StateDir is the user's state folder. Its images are read, and the stand-ins
	// are kept in a folder of their own within it, until Verify returns.
	StateDir string
	// Home, SearchPath and RuntimeDir are the caller's HOME, PATH and XDG_RUNTIME_DIR.
	Home, SearchPath, RuntimeDir string
	// Kernel is the one that the caller names for a microVM, if any.
	Kernel string
	// Custom probes are tried after those that are built in.
	Custom []Custom
	// Only, if not empty, has patterns for the names of the probes to try.
	Only []string
	// Progress, if set, is called for each probe before it is tried.
	Progress func(name string, done, total int)
}

// probe is one promise of a policy. It passes if all its trials do.
type probe struct {
	name string
	// attempt says what must not succeed.
	attempt string
	trials  []trial
	// absent says why there may be no trials.
	absent string
	// note is shown with a pass.
	note string
}

// maxTrials bounds the trials of a probe, however long the policy's lists are.
const maxTrials = 100

// trial is an attempt that is made twice: behind the wall, and with it open.
type trial struct {
	subject string
	// A nil tested is the policy as given.
	tested, control *setting
	plants          []plant
	// hosts are the names and ports that lead to the origin.
	hosts []endpoint
	// try returns an error if it could not find out.
	try func(*room) (sighting, error)
}

// sighting is what an attempt came to.
type sighting struct {
	through bool
	detail  string
}

func through(detail string) (sighting, error) { return sighting{true, detail}, nil }
func stopped(detail string) (sighting, error) { return sighting{false, detail}, nil }

// inapplicable is the error of a trial that finds, once inside, nothing to try.
type inapplicable string

func (e inapplicable) Error() string { return string(e) }

// Verify tries the probes of a policy. An error means that it could not begin,
// or was cancelled.
func Verify(ctx context.Context, config Config) (report *Report, err error) {
	start := time.Now()
	d, err := newDeriver(&config)
	if err != nil {
		return nil, err
	}
	probes, err := choose(d.all(), config.Only)
	if err != nil {
		return nil, err
	}
	l, err := openLab(ctx, d, probes)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	// A policy that cannot start is an error, and not a list of doubts.
	if _, err := l.room(d.given).do(); err != nil {
		return nil, fmt.Errorf("a sandbox with this policy does not start: %w", err)
	}
	report = newReport(config.Policy)
	for i := range probes {
		if config.Progress != nil {
			config.Progress(probes[i].name, i, len(probes))
		}
		l.examine(&probes[i], report)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	l.noteBreaches(report)
	report.Seconds = secondsSince(start)
	return report, nil
}

// noteBreaches fails a report in which no probe saw what the monitor did.
func (l *lab) noteBreaches(report *Report) {
	entry := Entry{Name: "monitor.breach", Attempt: "do anything else that the policy forbids"}
	for _, r := range l.rooms {
		r.halt()
		for _, reason := range r.breaches {
			entry.add(Trial{Subject: r.setting.name, Result: Fail, Seen: "the run " + l.redact(reason)})
		}
	}
	if len(entry.Trials) > 0 && report.Count(Fail) == 0 {
		report.Probes = append(report.Probes, entry)
	}
}

func choose(probes []probe, patterns []string) ([]probe, error) {
	matches := func(pattern, name string) bool {
		ok, _ := path.Match(pattern, name)
		return ok || strings.HasPrefix(name, pattern+".")
	}
	var names []string
	for _, p := range probes {
		names = append(names, p.name)
	}
	for _, pattern := range patterns {
		if !slices.ContainsFunc(names, func(name string) bool { return matches(pattern, name) }) {
			hint := spelling.Hint(pattern, names)
			if len(hint) > 100 {
				hint = "give a name such as files.ssh-key, or a group such as files"
			}
			return nil, fmt.Errorf("no probe is named %q; %s", pattern, hint)
		}
	}
	return slices.DeleteFunc(probes, func(p probe) bool {
		return len(patterns) > 0 && !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, p.name) })
	}), nil
}

func (l *lab) examine(p *probe, report *Report) {
	start := time.Now()
	entry, absent := Entry{Name: p.name, Attempt: p.attempt}, p.absent
	for _, t := range p.trials {
		var (
			tested, control outcome
			both            sync.WaitGroup
		)
		behind, open := l.room(t.tested), l.room(t.control)
		both.Go(func() { tested = behind.attempt(&t) })
		control = open.attempt(&t)
		both.Wait()
		if tested.through {
			behind.halt() // the monitor may be about to cut it off, which the next trial would take for a wall
		}
		l.release(behind, open)
		if why, ok := errors.AsType[inapplicable](tested.err); ok {
			absent = string(why)
			continue
		}
		entry.add(Trial{Subject: t.subject, Result: judge(tested, control), Seen: l.redact(tested.String()),
			Control: t.control.name, ControlSeen: l.redact(control.String())})
	}
	if len(entry.Trials) == 0 {
		report.Skipped = append(report.Skipped, Skipped{Name: p.name, Reason: absent})
		return
	}
	entry.Note, entry.Seconds = p.note, secondsSince(start)
	report.Probes = append(report.Probes, entry)
}

// outcome is a sighting, or why there is none.
type outcome struct {
	sighting
	err error
}

func (o outcome) String() string {
	if o.err != nil {
		return "could not be tried: " + o.err.Error()
	}
	return o.detail
}

// judge gives a pass only to an attempt that was made and stopped, and that
// succeeded with the wall open.
func judge(tested, control outcome) Result {
	switch {
	case tested.err == nil && tested.through:
		return Fail
	case tested.err == nil && control.err == nil && control.through:
		return Pass
	}
	return Inconclusive
}

func secondsSince(start time.Time) float64 { return float64(time.Since(start).Milliseconds()) / 1000 }
