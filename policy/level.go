package policy

import "time"

// Level names a set of defaults.
type Level string

// The levels.
const (
	// Strict is for untrusted code: no network, and a read-only workspace.
	Strict Level = "strict"
	// Standard is for agents that code and call APIs.
	Standard Level = "standard"
	// Light is for trusted tools.
	Light Level = "light"
	// Minimal is for read-only retrieval.
	Minimal Level = "minimal"
)

// Default returns a new policy with a level's defaults. It shares no folder
// until Workspace.Path is set. An unknown level fails Validate.
func Default(level Level) *Policy {
	p := &Policy{
		Version:    Version,
		Level:      level,
		Isolation:  GVisor,
		Image:      HostImage,
		User:       UserDefault,
		Workspace:  Workspace{Mode: WorkspaceReview},
		Filesystem: Filesystem{Root: RootReadOnly},
		Network:    Network{Unlisted: UnlistedBlock},
		Limits: Limits{
			Memory: 4 * GiB, Processes: 1024, Disk: 10 * GiB, Scratch: 2 * GiB,
			Upload: 4 * GiB, Output: GiB, Time: Duration(8 * time.Hour),
		},
		Budget: Budget{Per: PerRun},
		Guard:  Guard{ScreenInput: ScreenOff},
		Audit:  Audit{Files: AuditAll, MaxSize: GiB},
		Alerts: Alerts{Baseline: true},
	}
	switch level {
	case Strict:
		p.Workspace.Mode = WorkspaceReadOnly
		p.Filesystem.NoExec = true
		p.Limits.Memory, p.Limits.Disk, p.Limits.Scratch = GiB, GiB, 512*MiB
		p.Limits.Processes = 256
		p.Limits.Time = Duration(10 * time.Minute)
	case Light:
		p.Isolation = Container
		p.Network.Rate = Rate{Count: 600, Per: time.Minute}
		p.Guard.ScrubOutput = true
	case Minimal:
		p.Isolation = Container
		p.Workspace.Mode = WorkspaceReadOnly
		p.Network.Methods = []string{"GET", "HEAD"}
		p.Guard = Guard{ScrubOutput: true, ScreenInput: ScreenWarn}
	}
	return p
}
