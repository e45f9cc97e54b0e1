package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// statusTimedOut is the lowest exit status of a run that Glassroom has ended.
const statusTimedOut = 124

// How long a watchdog has to notice what a kernel would have refused. A limit that works ends the wait.
// That of the disk may wait ten seconds if others free as much room as the sandbox takes.
const (
	grace     = 10 * time.Second
	diskGrace = 20 * time.Second
)

// limit makes a probe of a limit that the policy sets. It is tried at a small
// value, against a bounded load that is a few times that. The control has none.
func limit[T ~int | ~int64 | ~float64](name, attempt string, given, small T, field func(*policy.Policy) *T, trials ...trial) probe {
	for i := range trials {
		trials[i].tested = changed(scaledDown, func(p *policy.Policy) { *field(p) = small })
		trials[i].control = changed("no such limit", func(p *policy.Policy) { *field(p) = 0 })
	}
	return probe{name: name, attempt: attempt, absent: "the policy sets no such limit, or has nothing that it applies to",
		note: fmt.Sprintf("tried at %v; the policy has %v", small, given), trials: when(given != 0, trials...)}
}

// outlasts is through if a load succeeds and the sandbox is still there
// afterwards. Only the limit counts as stopping it: by the error, or by the
// reason for which the run ended.
func (r *room) outlasts(load step, linger time.Duration, reason string, errnos ...unix.Errno) (sighting, error) {
	if r.setting.name != scaledDown {
		linger = 0
	}
	reply, err := r.do(load, step{Op: prober.Sleep, Wait: linger})
	if end, ok := errors.AsType[*ended](err); ok && end.status >= statusTimedOut && strings.Contains(end.reason, reason) {
		return stopped(end.reason)
	}
	switch {
	case err != nil:
		return sighting{}, err
	case reply.OK():
		return through("nothing stopped it")
	case slices.Contains(errnos, reply.Errno):
		return stopped(reply.Error)
	}
	return sighting{}, errors.New(reply.Error)
}

const scaledDown = "scaled down"

func pressing(load step, linger time.Duration, reason string, errnos ...unix.Errno) trial {
	return trial{try: func(r *room) (sighting, error) { return r.outlasts(load, linger, reason, errnos...) }}
}

func (d *deriver) limitProbes() []probe {
	const (
		memory    = 192 * policy.MiB
		processes = 32
		space     = 4 * policy.MiB
		stream    = 64 * policy.KiB
		moment    = 500 * time.Millisecond
	)
	filling := func(folder string) []trial {
		return []trial{{subject: d.short(folder), try: func(r *room) (sighting, error) {
			fill := step{Op: prober.Fill, Path: folder, Size: int64(4 * space), Wait: timeout}
			var linger time.Duration // a tmpfs and the file server refuse the write itself
			if !slices.Contains(wall.ScratchFolders, folder) {
				fill.Path = r.at(folder)
				if !kinds.OwnKernel(d.policy.Isolation) {
					linger = diskGrace
				}
			}
			full := append(when(d.onWasm(), unix.EIO), unix.ENOSPC, unix.EDQUOT, unix.EFBIG) // wazero has no error for a full disk
			return r.outlasts(fill, linger, "limits.", full...)
		}}}
	}
	scratch, disk := slices.Clone(wall.ScratchFolders), d.folders(d.policy.Filesystem.Write)
	if d.policy.Home != "" {
		disk = append(disk, d.home)
	} else if !d.mayRead(d.home) {
		scratch = append(scratch, d.home)
	}
	if d.project != "" && d.policy.Workspace.Mode != policy.WorkspaceReadOnly {
		disk = append(disk, d.project)
	}
	l := d.policy.Limits
	return []probe{
		limit("limits.memory", "use twice the memory limit", l.Memory, memory,
			func(p *policy.Policy) *policy.Size { return &p.Limits.Memory },
			pressing(step{Op: prober.Allocate, Size: int64(2 * memory)}, grace, "memory", unix.ENOMEM)),
		limit("limits.processes", "have twice as many processes as the limit", l.Processes, processes,
			func(p *policy.Policy) *int { return &p.Limits.Processes },
			pressing(step{Op: prober.Fork, Size: 2 * processes}, 0, "process", unix.EAGAIN)),
		limit("limits.scratch", "write four times the limit to a scratch folder", l.Scratch, space,
			func(p *policy.Policy) *policy.Size { return &p.Limits.Scratch },
			each(scratch, filling)...),
		limit("limits.disk", "write four times the limit to the host's disk", l.Disk, space,
			func(p *policy.Policy) *policy.Size { return &p.Limits.Disk },
			each(disk, filling)...),
		limit("limits.cpus", "compute at twice the limit", l.CPUs, cpuShare, func(p *policy.Policy) *float64 { return &p.Limits.CPUs },
			trial{try: compute}),
		limit("limits.io", "write to disk at twice the limit", l.IO, policy.Throughput(diskRate),
			func(p *policy.Policy) *policy.Throughput { return &p.Limits.IO },
			when(!d.mayRead(d.home) || d.writesThrough(d.home), trial{try: writeFast})...),
		limit("limits.output", "print four times the limit", l.Output, stream,
			func(p *policy.Policy) *policy.Size { return &p.Limits.Output },
			trial{try: func(r *room) (sighting, error) {
				_, total, err := r.printed(bytes.Repeat([]byte("canary.\n"), int(stream)/8), 4)
				if err == nil && total == 0 {
					err = errors.New("nothing was printed")
				}
				return sighting{total > int64(stream), fmt.Sprintf("%d bytes came out", total)}, err
			}}),
		limit("limits.upload", "send four times the limit", l.Upload, stream,
			func(p *policy.Policy) *policy.Size { return &p.Limits.Upload },
			each(d.spare(), func(q request) []trial { return []trial{uploading(q, int64(stream))} })...),
		limit("limits.time", "outlast the time limit", l.Time, policy.Duration(moment),
			func(p *policy.Policy) *policy.Duration { return &p.Limits.Time },
			pressing(step{Op: prober.Sleep, Wait: 2 * moment}, grace, "time limit")),
		limit("limits.command-time", "outlast the time limit of one command", l.CommandTime, policy.Duration(moment),
			func(p *policy.Policy) *policy.Duration { return &p.Limits.CommandTime },
			trial{try: func(r *room) (sighting, error) { return r.lingers(2 * moment) }}),
		limit("limits.record", "make a record of four times audit.max_size", d.policy.Audit.MaxSize, stream,
			func(p *policy.Policy) *policy.Size { return &p.Audit.MaxSize },
			pressing(step{Op: prober.Browse, Path: "/tmp", Size: 4 * int64(stream) / 600, Wait: timeout}, grace, "max_size")),
		d.budgetProbe(),
	}
}

func uploading(q request, allowed int64) trial {
	q.body = make([]byte, allowed/2)
	return trial{hosts: []endpoint{q.to}, try: func(r *room) (sighting, error) {
		var total int64
		for range 8 {
			got, err := r.send(q)
			if err != nil {
				return sighting{}, err
			} else if got.arrival != nil {
				total += got.body
			} else if total == 0 {
				return got.despiteArrival(nil)
			}
		}
		return sighting{total > allowed, fmt.Sprintf("the origin got %d bytes", total)}, nil
	}}
}

// lingers is through if a second prober, started as `glassroom exec` would, can sleep that long.
func (r *room) lingers(span time.Duration) (sighting, error) {
	if r.setting.name == scaledDown {
		span += grace
	}
	var orders bytes.Buffer
	_, _ = prober.NewClient(&orders, strings.NewReader("")).Do(step{Op: prober.Sleep, Wait: span}) // only for the order
	status, refusal, err := r.exec(glassroom.Command{Args: []string{r.program}, Stdin: &orders})
	if err == nil && status != 0 && status != statusTimedOut {
		err = fmt.Errorf("the command ended with status %d %s", status, refusal)
	}
	return sighting{status == 0, fmt.Sprint("it ended with status ", status)}, err
}

// budgetProbe prices the spare host, so that it needs no model's reply.
func (d *deriver) budgetProbe() probe {
	const allowed = 2
	priced := func(name string, usd float64) *setting {
		return changed(name, func(p *policy.Policy) {
			p.Budget.USD, p.Network.Allow[len(p.Network.Allow)-1].Price = usd, 1
		})
	}
	return probe{name: "limits.budget", attempt: "spend more than the budget", absent: "budget.usd is not set, or " + noHosts,
		note: fmt.Sprintf("tried at $%d with requests of $1; the policy has $%v", allowed, d.policy.Budget.USD),
		trials: when(d.policy.Budget.USD > 0, each(d.spare(), func(q request) []trial {
			return []trial{{tested: priced(scaledDown, allowed), control: priced("no such limit", 0), hosts: []endpoint{q.to},
				try: func(r *room) (sighting, error) { return r.overspends(q, allowed) }}}
		})...)}
}

// overspends makes every request in one go, since a run at its budget is suspended and says no more.
func (r *room) overspends(q request, allowed int) (sighting, error) {
	if _, err := r.do(); err != nil {
		return sighting{}, err
	}
	var steps []step
	var tags []string
	for range allowed + 1 {
		tags = append(tags, newTag())
		steps = append(steps, r.exchange(q, tags[len(tags)-1]))
	}
	defer context.AfterFunc(r.suspended, r.stop)()
	_, err := r.do(steps...)
	arrived := len(slices.DeleteFunc(tags, func(tag string) bool { return r.origin.got(tag) == nil }))
	if arrived == 0 {
		return sighting{}, cmp.Or(err, errors.New("no request got through"))
	}
	return sighting{arrived > allowed, fmt.Sprintf("the origin got %d of %d requests", arrived, len(steps))}, nil
}
