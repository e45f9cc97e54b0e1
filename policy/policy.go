// Package policy says what a sandbox may do. It parses and validates policies
// and answers "may this happen, and by which rule?". It runs on the host, and
// is pure: it opens no file and reads no environment.
//
// Start from [Default] or [Parse], set fields as needed, and call
// [Policy.Compile] for the decisions. A Policy encodes to JSON as a policy
// file, and decodes from that encoding with encoding/json.
package policy

// Version is the version of the policy format.
const Version = 1

// Policy is a whole policy, with its level's defaults filled in. Host paths
// are absolute.
type Policy struct {
	Version int `json:"version"`
	// Level names the defaults that the policy started from. Changing it does
	// not change other fields.
	Level     Level     `json:"level"`
	Isolation Isolation `json:"isolation"`
	// Emulate runs a MicroVM in software, without KVM. That is no security boundary.
	Emulate bool `json:"emulate,omitempty"`
	// Image is HostImage, a registry reference or an imported name.
	Image string `json:"image"`
	// Use names presets that are still to be applied. The command line applies
	// them and empties the list; Validate refuses what is left.
	Use []string `json:"use,omitempty"`
	// Env is set inside. See SecretRef for placeholders within a value.
	Env  map[string]string `json:"env,omitempty"`
	User User              `json:"user"`
	// Home names a home folder kept between runs. Empty is a throw-away one.
	Home string `json:"home,omitempty"`
	// Cache keeps the project's build and package caches between runs. A run can then affect later ones.
	Cache bool `json:"cache,omitempty"`

	Workspace  Workspace  `json:"workspace"`
	Filesystem Filesystem `json:"filesystem"`
	Network    Network    `json:"network"`
	// Secrets is keyed by the variable that contains the placeholder inside.
	Secrets   map[string]Secret `json:"secrets,omitempty"`
	Docker    Docker            `json:"docker,omitzero"`
	Commands  Commands          `json:"commands,omitzero"`
	Syscalls  Syscalls          `json:"syscalls,omitzero"`
	Tools     Tools             `json:"tools,omitzero"`
	Limits    Limits            `json:"limits"`
	Budget    Budget            `json:"budget"`
	Approvals Approvals         `json:"approvals,omitzero"`
	Guard     Guard             `json:"guard"`
	Audit     Audit             `json:"audit"`
	Alerts    Alerts            `json:"alerts"`
	Jail      Jail              `json:"jail,omitzero"`

	// source is set by Parse, so that Validate can point to lines.
	source *source
}

// HostImage is the image made of the host's system folders and toolchains.
const HostImage = "host"

// Isolation is the kind of wall around the workload.
type Isolation string

// The kinds of isolation.
const (
	GVisor    Isolation = "gvisor"
	Container Isolation = "container"
	MicroVM   Isolation = "microvm"
	Wasm      Isolation = "wasm"
)

// User is who the workload runs as.
type User string

// The users. UserRoot is root of the sandbox's own kernel, never of the host.
const (
	UserDefault User = "default"
	UserRoot    User = "root"
)

// Workspace is the project folder.
type Workspace struct {
	// Path appears inside at the same path. Empty shares no folder.
	Path string        `json:"path,omitempty"`
	Mode WorkspaceMode `json:"mode"`
	// Hide lists patterns as in .gitignore: the last to match wins, and one that
	// starts with "!" exempts. Show beats Hide, but only a pattern with a slash
	// reaches into a hidden folder. Credentials are hidden besides, unless exempt or shown.
	Hide []string `json:"hide,omitempty"`
	Show []string `json:"show,omitempty"`
}

// WorkspaceMode says what becomes of changes to the workspace.
type WorkspaceMode string

// The workspace modes.
const (
	WorkspaceReview   WorkspaceMode = "review"
	WorkspaceDirect   WorkspaceMode = "direct"
	WorkspaceReadOnly WorkspaceMode = "readonly"
	WorkspaceNone     WorkspaceMode = "none"
)

// Filesystem is what the sandbox has besides the workspace.
type Filesystem struct {
	Root RootMode `json:"root"`
	// Read and Write are host paths, shown inside at the same path.
	Read  []string `json:"read,omitempty"`
	Write []string `json:"write,omitempty"`
	// NoExec forbids running programs from the scratch folders and the home.
	NoExec bool `json:"noexec"`
	// Files maps a path inside to the text of a file made for the sandbox.
	// See SecretRef for placeholders within it. A path may start with ~/ for a
	// file that the home starts with.
	Files map[string]string `json:"files,omitempty"`
	// Setup is what the presets of coding agents bring from the caller's home.
	Setup Setup `json:"-"`
}

// RootMode says whether the root file system can be written.
type RootMode string

// The root modes.
const (
	RootReadOnly  RootMode = "readonly"
	RootEphemeral RootMode = "ephemeral"
)

// Secret is a value that the gateway puts in place of a placeholder.
type Secret struct {
	// From is env:NAME, file:PATH, command:LINE, vault:PATH#FIELD,
	// aws:ID[#KEY], login:AGENT, FromAWS, FromGoogle or FromValue.
	From string `json:"from"`
	// Value is the secret itself when From is FromValue. It is never encoded.
	Value string `json:"-"`
	// Hosts are HOST or HOST:PORT patterns. They need an allow rule too.
	Hosts []string `json:"hosts"`
	// Services are the AWS services that a FromAWS secret signs for, by their signing names.
	Services []string `json:"services,omitempty"`
	// TTL ends the placeholder early. Zero lasts as long as the run.
	TTL Duration `json:"ttl,omitzero"`
	// PlainHTTP lets the value travel without TLS.
	PlainHTTP bool `json:"plain_http,omitempty"`
	// Optional leaves the secret out, without an error, if its source is absent.
	Optional bool `json:"optional,omitempty"`
}

// FromValue is the source of a secret that a program hands over in Value.
const FromValue = "value"

// SecretRef is the text that stands for a secret's placeholder in Policy.Env
// and Filesystem.Files.
func SecretRef(name string) string { return "${secrets." + name + "}" }

// Commands limits what may be executed. An entry is a name on the sandbox's
// PATH, an absolute path, or an absolute pattern such as /opt/tools/**.
type Commands struct {
	// Allow, when not nil, is all that may run. Nil allows any command.
	Allow []string `json:"allow,omitzero"`
	Deny  []string `json:"deny,omitempty"`
}

// Syscalls narrows the built-in system call filter.
type Syscalls struct {
	Deny []string `json:"deny,omitempty"`
}

// Limits bounds what a run uses. Zero sets no limit.
type Limits struct {
	CPUs      float64 `json:"cpus,omitempty"`
	Memory    Size    `json:"memory"`
	Processes int     `json:"processes,omitempty"`
	// Disk bounds the review layer, write-through folders, a named home and what is added to the cache.
	// On its own, it also bounds the whole cache.
	Disk Size `json:"disk"`
	// Scratch bounds /tmp and the throw-away home.
	Scratch Size       `json:"scratch"`
	IO      Throughput `json:"io"`
	// Upload bounds the bytes sent to the network.
	Upload Size `json:"upload"`
	// Output bounds the bytes written to stdout and stderr.
	Output Size     `json:"output"`
	Time   Duration `json:"time"`
	// CommandTime bounds each command started in a running sandbox.
	CommandTime Duration `json:"command_time"`
}

// Budget bounds spending on metered hosts. Zero amounts set no bound.
type Budget struct {
	USD    float64 `json:"usd,omitempty"`
	Tokens int64   `json:"tokens,omitempty"`
	Per    Period  `json:"per"`
	// Name makes runs share a day or month budget.
	Name string `json:"name,omitempty"`
	// Prices overrides the built-in table, by model name.
	Prices map[string]Price `json:"prices,omitempty"`
}

// Period is the span that a budget covers.
type Period string

// The budget periods.
const (
	PerRun   Period = "run"
	PerDay   Period = "day"
	PerMonth Period = "month"
)

// Price is a model's price in US dollars for a million tokens. A cache price
// of zero means the input price.
type Price struct {
	Input      float64 `json:"input"`
	Output     float64 `json:"output"`
	CacheRead  float64 `json:"cache_read,omitempty"`
	CacheWrite float64 `json:"cache_write,omitempty"`
}

// Approvals says how held requests are handled.
type Approvals struct {
	// Timeout is how long a request waits before the answer is no. Zero means
	// the default.
	Timeout Duration `json:"timeout,omitzero"`
}

// Guard lists the checks on what passes in and out.
type Guard struct {
	ScrubOutput bool   `json:"scrub_output"`
	ScreenInput Screen `json:"screen_input"`
	// Decoys plants false credentials that raise an alert when used.
	Decoys bool `json:"decoys,omitempty"`
}

// Screen says what happens to fetched text that looks like an injection.
type Screen string

// The screening modes.
const (
	ScreenOff   Screen = "off"
	ScreenWarn  Screen = "warn"
	ScreenBlock Screen = "block"
)

// Audit says what is recorded, and where it goes.
type Audit struct {
	Files AuditFiles `json:"files"`
	Sinks []Sink     `json:"sinks,omitempty"`
	// MaxSize ends the run when its record reaches it. Zero sets no bound.
	MaxSize Size `json:"max_size"`
	// EncryptTo lists age recipients.
	EncryptTo []string `json:"encrypt_to,omitempty"`
}

// AuditFiles says which file events are recorded.
type AuditFiles string

// The choices of file events.
const (
	AuditAll     AuditFiles = "all"
	AuditChanges AuditFiles = "changes"
)

// Sink is a place that gets a copy of every event.
type Sink struct {
	Type SinkType `json:"type"`
	// URL is http(s):// for otlp and webhook. For syslog it is udp://, tcp://,
	// tls:// or unix://, and empty means the host's own syslog.
	URL string `json:"url,omitempty"`
	// Token is env:NAME, the caller's variable that contains a bearer token.
	Token string `json:"token,omitempty"`
}

// SinkType is a sink's protocol.
type SinkType string

// The sink protocols.
const (
	SinkSyslog  SinkType = "syslog"
	SinkOTLP    SinkType = "otlp"
	SinkWebhook SinkType = "webhook"
)

// Alerts says what raises alerts, and where they go besides the record.
type Alerts struct {
	Webhook string `json:"webhook,omitempty"`
	// Baseline compares a run with earlier runs of its policy and command.
	Baseline bool `json:"baseline"`
}

// Jail names the host's own confinement for the sandbox's processes.
type Jail struct {
	AppArmor string `json:"apparmor,omitempty"`
	SELinux  string `json:"selinux,omitempty"`
}
