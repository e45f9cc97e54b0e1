package store

import (
	"strings"
	"time"
)

// Info is a run's run.json.
type Info struct {
	V       int      `json:"v"`
	ID      string   `json:"id"`
	Name    string   `json:"name,omitempty"`
	Command []string `json:"command"`
	// Folder is where the run was started and Project is its workspace, empty
	// if it has none. Both are absolute and free of symbolic links.
	Folder      string `json:"folder"`
	Project     string `json:"project,omitempty"`
	Workspace   string `json:"workspace,omitempty"` // the workspace mode
	Level       string `json:"level,omitempty"`
	PolicyFile  string `json:"policy_file,omitempty"`
	Isolation   string `json:"isolation"`
	Emulated    bool   `json:"emulated,omitempty"` // a microVM without KVM
	Image       string `json:"image,omitempty"`
	ImageDigest string `json:"image_digest,omitempty"`
	Home        string `json:"home,omitempty"`      // a named home; empty means a throw-away one
	Continues   string `json:"continues,omitempty"` // the run whose changes this one began with

	// Identity is that of the project. Adopted says that the folder was accepted
	// without proof that the changes began in it.
	Identity Identity `json:"identity,omitzero"`
	Adopted  bool     `json:"adopted,omitempty"`
	// MovedFrom is the first Project, if Project and Folder have followed a move.
	MovedFrom string `json:"moved_from,omitempty"`
	// Beside are the runs of the project that were live when this one began.
	Beside []string `json:"beside,omitempty"`

	// Owner is the id of the server's key that made the run, and Sandbox the id
	// that its client knows, which outlives a run.
	Owner   string `json:"owner,omitempty"`
	Sandbox string `json:"sandbox,omitempty"`

	PID     int       `json:"pid"` // of the supervisor
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	State   State     `json:"state"`
	Exit    *int      `json:"exit,omitempty"`   // nil until the run has exited
	Reason  string    `json:"reason,omitempty"` // why it ended or is suspended, unless the command just exited

	Limits []Limit `json:"limits,omitempty"`
	Ports  []Port  `json:"ports,omitempty"`
	// LimitsNote says why a limit has no cgroup, and how to get one.
	LimitsNote string `json:"limits_note,omitempty"`
	// Cgroups are the folders to remove if the supervisor dies.
	Cgroups []string `json:"cgroups,omitempty"`

	Changes Changes `json:"changes,omitzero"`
	Blocked int64   `json:"blocked,omitempty"` // actions, counted when the run ends
	Alerts  int     `json:"alerts,omitempty"`
	// Worktrees are those that the run left outside its workspace.
	Worktrees []Worktree `json:"worktrees,omitempty"`
	// Evidence marks a run that was contained. Nothing of it is dropped unasked.
	Evidence bool `json:"evidence,omitempty"`
	// EncryptTo lists the age recipients of what is kept, and Sealed says that
	// it has been encrypted.
	EncryptTo []string `json:"encrypt_to,omitempty"`
	Sealed    bool     `json:"sealed,omitempty"`
}

// The reasons of a server's runs that Outcome tells apart. Every pause's begins with ReasonPaused.
const (
	ReasonPaused  = "paused"
	ReasonTimeout = "reached its timeout"
)

// statusFailed is the Exit of a run that Glassroom could not keep going.
const statusFailed = 125

// Outcome names how a server's run ended, as that has no command whose status
// would tell. It is empty for any other run, and where the State says it all.
func (i Info) Outcome() string {
	switch {
	case i.Sandbox == "" || i.Reason == "" || i.State != Exited || i.Evidence:
		return ""
	case i.Exit != nil && *i.Exit == statusFailed:
		return "failed"
	case strings.HasPrefix(i.Reason, ReasonPaused):
		return "paused"
	case i.Reason == ReasonTimeout:
		return "timed out"
	}
	return "killed"
}

// State is where a run is in its life.
type State string

// The states of a run.
const (
	Running   State = "running"
	Suspended State = "suspended"
	Exited    State = "exited"
	Crashed   State = "crashed" // its supervisor died
)

// Live reports whether the run's sandbox exists.
func (s State) Live() bool { return s == Running || s == Suspended }

// Limit says how one limit of the policy is enforced.
type Limit struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Mechanism string `json:"mechanism"`
	Hard      bool   `json:"hard"`
}

// Port is a published port.
type Port struct {
	Inside int    `json:"inside"`
	Host   string `json:"host"` // address:port
}

// Changes is what became of the changes in a run's layer.
type Changes struct {
	State   ChangeState `json:"state,omitempty"`
	Files   int         `json:"files,omitempty"` // added or changed
	Deleted int         `json:"deleted,omitempty"`
}

// ChangeState is empty until someone has looked at the layer. Until then,
// anything in the layer counts as unapplied.
type ChangeState string

// The states of a run's changes.
const (
	NoChanges ChangeState = "none"
	Unapplied ChangeState = "unapplied" // all or some of them
	Applied   ChangeState = "applied"
	Discarded ChangeState = "discarded"
	Continued ChangeState = "continued" // a later run took them over
	// Conflicted says that an apply met only conflicts and wrote none of the changes.
	Conflicted ChangeState = "conflicted"
)
