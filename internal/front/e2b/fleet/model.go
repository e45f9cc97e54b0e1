package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/policy"
	"golang.org/x/sys/unix"
)

const (
	// Version is that of the stored forms of About and Snapshot. Version 1 lacks volumes and built templates.
	Version = 2
	// DefaultTimeout is the SDKs' own. They send it when their caller chose none.
	DefaultTimeout = 5 * time.Minute
	// ReasonRevoked is why a backend kills the sandboxes of a key that is gone.
	ReasonRevoked = "its key was revoked"
)

// NewID has 100 random bits, as it is all that guards a public port.
func NewID() string { return strings.ToLower(rand.Text()[:20]) }

// Settings are what a client chooses. Their maps and slices are never changed in place.
type Settings struct {
	// TemplateID names a template or a snapshot.
	TemplateID string            `json:"template_id"`
	Timeout    time.Duration     `json:"timeout"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	AutoPause  bool              `json:"auto_pause,omitempty"`
	AutoResume bool              `json:"auto_resume,omitempty"`
	// AutoPauseFilesOnly is the FilesOnly of an automatic pause.
	AutoPauseFilesOnly bool `json:"auto_pause_files_only,omitempty"`
	// Internet is nil if the client did not say.
	Internet *bool          `json:"internet,omitempty"`
	Egress   egress.Options `json:"egress,omitzero"`
	// Private ports need the traffic token.
	Private    bool    `json:"private,omitempty"`
	MaskHost   string  `json:"mask_host,omitempty"`
	HTTPSPorts []int   `json:"https_ports,omitempty"`
	Mounts     []Mount `json:"mounts,omitempty"`
}

// Filter compiles the network options. secrets may be nil if they are only being checked.
func (s Settings) Filter(secrets egress.Secrets) (*egress.Filter, error) {
	return s.Egress.Compile(s.Internet == nil || *s.Internet, secrets)
}

// FilterWithin is Filter for options that a client has just sent. It refuses those that ask for more than p gives.
func (s Settings) FilterWithin(p *policy.Policy, secrets egress.Secrets) (*egress.Filter, error) {
	filter, err := s.Filter(secrets)
	if err != nil {
		return nil, err
	}
	return filter, filter.Within(p)
}

// About is what is stored of a sandbox.
type About struct {
	V     int    `json:"v"`
	ID    string `json:"id"`
	Owner string `json:"owner"`
	Settings
	// IdempotencyKey is that of the request which created it, if that had one.
	IdempotencyKey string `json:"idempotency_key,omitempty"`
	// Template is a copy, so that the sandbox outlives a change to it.
	Template     templates.Template `json:"template"`
	Size         Size               `json:"size"`
	AccessToken  string             `json:"access_token"`
	TrafficToken string             `json:"traffic_token"`
	// FilesOnly says that the last pause is to be resumed without its processes.
	FilesOnly bool `json:"files_only,omitempty"`
	// Building says that it runs a template's start command for a build. It is not listed.
	Building bool `json:"building,omitempty"`
	// Resumed says that its last start had the processes of a snapshot.
	Resumed bool `json:"-"`
	// Interrupted says that it was running when its server stopped or ran short of memory, and is to run on until End.
	Interrupted bool `json:"interrupted,omitempty"`
	// Run is the id of the last run.
	Run string `json:"run,omitempty"`
	// Started is when it was created or last resumed, and End when it ends or was paused.
	Started time.Time `json:"started"`
	End     time.Time `json:"end"`
}

// LimitEnd returns end, or the time at which the policy's limits.time runs out if that is earlier.
func (a About) LimitEnd(end time.Time, p *policy.Policy) time.Time {
	if last := a.Started.Add(p.Limits.Time.Std()); p.Limits.Time > 0 && end.After(last) {
		return last
	}
	return end.UTC()
}

// Info is a sandbox at one moment.
type Info struct {
	About
	Paused bool
}

// Size is what a sandbox may use.
type Size struct {
	CPUs   int   `json:"cpus"`
	Memory int64 `json:"memory"`
	Disk   int64 `json:"disk"`
}

// SizeOf is what a policy gives on this machine.
func SizeOf(p *policy.Policy) Size {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it fails only for a bad pointer
	memory := int64(host.Totalram) * int64(host.Unit)
	return Size{
		CPUs:   min(cmp.Or(int(math.Ceil(p.Limits.CPUs)), runtime.NumCPU()), runtime.NumCPU()),
		Memory: min(cmp.Or(int64(p.Limits.Memory), memory), memory),
		Disk:   int64(p.Limits.Disk),
	}
}

// Sample is what a sandbox used at one moment.
type Sample struct {
	Time time.Time
	// CPU is the percentage of the sandbox's cores that it used since the last sample.
	CPU    float64
	Memory int64
	// Disk is what the sandbox itself reported, the last time that a client asked.
	Disk int64
}

// Snapshot describes a stored copy of a sandbox, from which its key can start others. It never changes.
type Snapshot struct {
	V int `json:"v"`
	// ID is NAME:TAG. Without a chosen name, Folder is the name.
	ID    string `json:"id"`
	Named bool   `json:"named,omitempty"`
	// Folder is random, and tells a snapshot from the one that it replaces.
	Folder   string             `json:"folder"`
	Owner    string             `json:"owner"`
	Sandbox  string             `json:"sandbox"`
	Created  time.Time          `json:"created"`
	Template templates.Template `json:"template"`
	Env      map[string]string  `json:"env,omitempty"`
	// FilesOnly says that it has no processes.
	FilesOnly bool `json:"files_only,omitempty"`
	// Temporary is set on the snapshot of a fork, which is not listed and counts against no quota.
	Temporary bool `json:"-"`
	// Build is TEMPLATE:BUILD on the snapshot of a template, which is not listed either.
	Build string `json:"build,omitempty"`
}

// IsCounted reports whether it is one of those that a key's quota of stored ones bounds.
func (s *Snapshot) IsCounted() bool { return !s.Temporary && s.Build == "" }

// SnapshotID gives a name the default tag if it has none.
func SnapshotID(name string) string {
	name, tag, _ := strings.Cut(name, ":")
	return name + ":" + cmp.Or(tag, account.DefaultTag)
}

// Counters count what one server process has done.
type Counters struct {
	WarmStarts, ColdStarts, Pauses, Resumes, Failures atomic.Int64
}

// CountFailure counts the error of a start, unless that is a refusal or its caller has left.
func (c *Counters) CountFailure(ctx context.Context, err error) {
	if _, refused := errors.AsType[*refusal.Error](err); err != nil && !refused && ctx.Err() == nil {
		c.Failures.Add(1)
	}
}

// Counts are a backend's numbers, for monitoring. Capacity is zero if it is not known.
type Counts struct {
	Running, Paused, Warm, Snapshots, Capacity int
	*Counters
}

// NotFound refuses a call to a sandbox that is gone, or another key's.
func NotFound(id string) error {
	return refusal.New(http.StatusNotFound, "sandbox %.64q was not found", id)
}

// Ended is NotFound with the cause. The SDKs know a dead sandbox by the words "was not found".
func Ended(id, cause string) error {
	return refusal.New(http.StatusNotFound, "sandbox %q was not found; it has ended: %s", id, cause)
}

// IsLackOfRoom reports whether an error is a refusal that is worth another try.
func IsLackOfRoom(err error) bool {
	return refusal.Is(err, http.StatusServiceUnavailable) || refusal.Is(err, http.StatusTooManyRequests)
}

// ErrShuttingDown refuses new work once a server has been told to stop.
var ErrShuttingDown = refusal.New(http.StatusServiceUnavailable, "the server is shutting down")
