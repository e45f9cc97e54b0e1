// Package runner starts and drives one run of a served sandbox: the time from a start or
// a resume to a pause or the end. It runs on the host. A server on one machine has many
// runs, and a Kubernetes pod has one.
package runner

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/headroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/standin"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Unassigned is the owner of a run that no key has been given. No key has this id.
const Unassigned = "pool"

// Reasons for which a run ends, as its record, `ls`, the log and its client have them.
const (
	ReasonUnused          = "it was never used"
	ReasonPausedAtTimeout = store.ReasonPaused + " at its timeout"
	ReasonLostAtTimeout   = "reached its timeout, and could not be saved"
	ReasonInterrupted     = store.ReasonPaused + " until the server is back"
	ReasonShortOfMemory   = store.ReasonPaused + " until its next request, as the server was short of memory"
)

// minFreeDisk is what the host must have left for a sandbox to start, or to be stored.
const minFreeDisk = 512 << 20

// Config is what all the runs of a process share. Every field is required.
type Config struct {
	Store *store.Store
	// Policy is the most that a run may have, and has passed templates.Check.
	Policy     *policy.Policy
	PolicyFile string
	Environ    []string
	// Notice is told what the operator should know, from any goroutine.
	Notice func(text string)
}

// Origin is what a run starts from. The zero value is nothing.
type Origin struct {
	// Dir is a folder that Save wrote.
	Dir string
	// FilesOnly leaves out the memory and the processes.
	FilesOnly bool
	// OfTemplate leaves out the files if the memory does not fit. The template's commands then run
	// again, and must not find the lock or the sign of readiness that they left in the build.
	OfTemplate bool
	// Filter applies from the first packet, as a restored workload runs at once.
	Filter glassroom.NetworkFilter
	// Images, if set, is the state folder that has the policy's image.
	Images  string
	Volumes []glassroom.Volume
}

// Run is safe for concurrent use, once Assign has returned.
type Run struct {
	*glassroom.Sandbox
	Policy *policy.Policy
	Size   fleet.Size

	config    Config
	sandboxID string
	filtered  bool // it has had its client's filter from the start
	transport *http.Transport
	usage     usage
}

// Start boots a run, or restores one. ctx bounds only the start. Prepare comes next, and then Assign.
func (c Config) Start(ctx context.Context, p *policy.Policy, from Origin) (*Run, error) {
	if err := checkDisk(c.Store.Dir(), 0); err != nil {
		return nil, err
	}
	if err := headroom.Check(); err != nil {
		c.Notice("refusing a start: " + err.Error())
		return nil, refusal.New(http.StatusServiceUnavailable, "the server's host has no room for another sandbox; try again later")
	}
	untimed := *p
	untimed.Limits.Time = 0 // the caller enforces it, so that the wait for a client does not count
	life, cancel := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, cancel)()
	sandbox, err := glassroom.Start(standin.With(life, standin.Hooks{ImageState: from.Images, Launched: offerToKiller}), glassroom.Config{
		Policy: &untimed, PolicyFile: c.PolicyFile, StateDir: c.Store.Dir(), Environ: c.Environ, Notice: c.Notice,
		Owner: Unassigned, Daemon: true, Restore: from.Dir, FilesOnly: from.FilesOnly, NetworkFilter: from.Filter,
		Volumes: from.Volumes,
	})
	if err != nil {
		return nil, c.explainStart(err, from)
	}
	r := &Run{Sandbox: sandbox, Policy: p, Size: fleet.SizeOf(p), config: c, filtered: from.Filter != nil}
	r.transport = fleet.NewTransport(r.DialPort)
	r.usage.sampled = time.Now()
	if from.OfTemplate && !r.Resumed() {
		r.End("its template's saved memory does not fit")
		from.Dir, from.OfTemplate = "", false
		return c.Start(ctx, p, from)
	}
	return r, nil
}

// explainStart tells a client what it can do about a failure, if anything.
func (c Config) explainStart(err error, from Origin) error {
	switch {
	case errors.Is(err, glassroom.ErrSnapshotMemory):
		c.Notice("resuming a sandbox: " + err.Error())
		return refusal.New(http.StatusInternalServerError,
			"the saved memory could not be loaded; a paused sandbox still has its files with connect(id, {onResume: 'reboot'})")
	case errors.Is(err, glassroom.ErrDenied) && len(from.Volumes) > 0:
		c.Notice("refusing a volume: " + err.Error())
		return refusal.New(http.StatusBadRequest,
			"volumeMounts: a path leads through a link, a file or a shared folder, or covers what the sandbox needs; choose one such as /mnt/data")
	}
	return err
}

// Assign gives the run to a sandbox's client, with its variables and its network options. If that fails, the run is gone.
func (r *Run) Assign(ctx context.Context, about fleet.About, filter glassroom.NetworkFilter) (err error) {
	r.sandboxID = about.ID
	if !r.filtered {
		r.SetNetworkFilter(filter)
	}
	if about.AutoPause {
		err = r.checkSavable() // now, and not when the timeout would lose its work
	}
	env := map[string]string{}
	maps.Copy(env, about.Env)
	env["E2B_SANDBOX"], env["E2B_SANDBOX_ID"], env["E2B_TEMPLATE_ID"] = "true", about.ID, about.TemplateID
	owned := make(chan error, 1)
	go func() { owned <- r.SetOwner(about.Owner, about.ID) }()
	if err = errors.Join(err, r.setDefaults(ctx, env, about.Template), r.checkDesktop(ctx, about.Template), <-owned); err != nil {
		r.End("it could not be handed to its client")
		return err
	}
	time.AfterFunc(time.Second, r.keepSampling) // after the first command
	return nil
}

// SetEgress replaces the network options, unless they ask for more than the policy gives.
func (r *Run) SetEgress(options egress.Options, internet *bool, secrets egress.Secrets) error {
	filter, err := fleet.Settings{Egress: options, Internet: internet}.FilterWithin(r.Policy, secrets)
	if err == nil {
		r.SetNetworkFilter(filter)
	}
	return err
}

// RoundTrip reaches the port that a URL names.
func (r *Run) RoundTrip(req *http.Request) (*http.Response, error) { return r.transport.RoundTrip(req) }

// DialPort is Dial with an error for a client.
func (r *Run) DialPort(ctx context.Context, port int) (net.Conn, error) {
	conn, err := r.Dial(ctx, port)
	if err != nil {
		return nil, errors.Join(fleet.PortClosed(port), err)
	}
	return conn, nil
}

// Ended reports whether the run has ended, though it may not be gone yet.
func (r *Run) Ended() bool { return r.Err() != nil }

// End kills the run, unless it has ended already, and returns how it ended once it is gone.
func (r *Run) End(reason string) glassroom.Result {
	r.Kill(reason)
	result, _ := r.Wait() // whoever started the run logs this error
	return result
}

// CauseForClient leaves out the text of a failure, which may have details of the host.
func CauseForClient(status int, reason string) string {
	if status == control.StatusFailed {
		return "it crashed, and the server's log has the cause"
	}
	return reason
}

// WhyEnded is that of fleet.Ports.
func (r *Run) WhyEnded(ctx context.Context) error {
	select {
	case <-r.Done():
	case <-ctx.Done():
	}
	return r.CheckRunning()
}

// CheckRunning returns nil, or a refusal that says why the run has ended.
func (r *Run) CheckRunning() error {
	ended, ok := errors.AsType[*glassroom.EndedError](r.Err())
	if !ok {
		return nil
	}
	switch cause := CauseForClient(ended.Status, ended.Reason); {
	case strings.HasPrefix(cause, ReasonInterrupted):
		return refusal.New(http.StatusServiceUnavailable, "sandbox %s is %s; try again then", r.sandboxID, cause)
	case strings.HasPrefix(cause, store.ReasonPaused):
		return refusal.New(http.StatusNotFound, "sandbox %s is %s, so a running one was not found; connect to it first", r.sandboxID, cause)
	default:
		return fleet.Ended(r.sandboxID, cause)
	}
}

// Save writes a snapshot of the run to a new folder, unless that would nearly fill the disk.
func (r *Run) Save(ctx context.Context, dir string, options glassroom.SnapshotOptions) error {
	if err := r.checkSavable(); err != nil {
		return err
	}
	if err := checkDisk(r.config.Store.Dir(), r.Usage().Memory); err != nil {
		return err
	}
	return r.snapshot(ctx, dir, options)
}

// Pause saves the run and ends it. After a failure it runs on, but with lastChance the
// files alone are tried first, even in the disk's reserve: the sandbox is about to be lost.
// The reason that it returns says so if that is how it was saved.
func (r *Run) Pause(ctx context.Context, dir string, options glassroom.SnapshotOptions, reason string, lastChance bool) (string, error) {
	options.Final = true
	err := r.Save(ctx, dir, options)
	if err != nil && lastChance && r.CheckSnapshot() == nil && !r.Ended() {
		r.config.Notice("saving sandbox " + r.sandboxID + ": " + err.Error())
		options.FilesOnly, reason = true, reason+", without its processes"
		if err = store.RemoveTree(dir); err == nil {
			err = r.snapshot(ctx, dir, options)
		}
	}
	if err == nil {
		r.End(reason)
	}
	return reason, err
}

func (r *Run) snapshot(ctx context.Context, dir string, options glassroom.SnapshotOptions) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	err := r.Snapshot(ctx, dir, options)
	if errors.Is(err, glassroom.ErrUnsupported) {
		return refusal.New(http.StatusNotImplemented, "%v", err)
	}
	return err
}

func (r *Run) checkSavable() error {
	if err := r.CheckSnapshot(); err != nil {
		return refusal.New(http.StatusNotImplemented, "under its policy this sandbox cannot be paused or copied: %v", err)
	}
	return nil
}

// offerToKiller has a host that is out of memory kill one sandbox, and not the server with all of them.
func offerToKiller(pids []int) {
	for _, pid := range pids {
		_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("1000"), 0) // it only orders the victims
	}
}

// checkDisk refuses to write size bytes if the disk of dir would be nearly full.
func checkDisk(dir string, size int64) error {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) == nil && int64(stat.Bavail)*stat.Bsize < size+minFreeDisk {
		return refusal.New(http.StatusServiceUnavailable, "the server is short of disk space; try again later")
	}
	return nil
}
