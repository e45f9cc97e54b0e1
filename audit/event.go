// Package audit defines the events in a run's record, and reads and verifies
// records. It runs on the host. Text in an event may come from a sandbox, so
// escape it before showing it on a terminal.
package audit

import "time"

// Version is the value of "v" in every event that this package understands.
const Version = 1

// Kind says what an event is about.
type Kind string

// The kinds of event. Each comment names what Target is.
const (
	RunStart    Kind = "run.start"    // the command
	RunEnd      Kind = "run.end"      // nothing
	ProcessExec Kind = "process.exec" // the resolved executable
	ProcessExit Kind = "process.exit" // the executable
	FileRead    Kind = "file.read"    // an absolute path
	FileWrite   Kind = "file.write"   // an absolute path
	FileDelete  Kind = "file.delete"  // an absolute path
	FileRename  Kind = "file.rename"  // the old path; To is the new one
	Syscall     Kind = "syscall"      // the system call's name
	DNSQuery    Kind = "dns.query"    // the name, without a final dot
	NetConnect  Kind = "net.connect"  // host:port
	HTTPRequest Kind = "http.request" // the URL
	ImagePull   Kind = "image.pull"   // the image that Docker asked for; Op is "stored", "fetch" or "push"
	ToolCall    Kind = "tool.call"    // the tool's name
	SecretUse   Kind = "secret.use"   // the host it was meant for; Secret is its name
	Approval    Kind = "approval"     // the URL, host:port or tool that was held
	Usage       Kind = "usage"        // the host of a paid call, or "resources" for a sample
	Limit       Kind = "limit"        // the limit's name, such as "memory"
	Alert       Kind = "alert"        // what the alert is about
	Snapshot    Kind = "snapshot"     // the run that was saved; Op is "save", "restore" or "restore-files"
	Steer       Kind = "steer"        // what the user changed in a live run; Op is "allow", "deny", "limit", "apply", "undo" or "rewind"
	Loss        Kind = "loss"         // what lost Count events
)

// Kinds lists every kind of event.
func Kinds() []Kind {
	return []Kind{
		RunStart, RunEnd, ProcessExec, ProcessExit, FileRead, FileWrite, FileDelete, FileRename,
		Syscall, DNSQuery, NetConnect, HTTPRequest, ImagePull, ToolCall, SecretUse, Approval, Usage, Limit, Alert, Snapshot, Steer, Loss,
	}
}

// Verdict says how an action stands with the policy. It is empty on events
// that are not about an action.
type Verdict string

// The verdicts.
const (
	Allowed Verdict = "allowed"
	Blocked Verdict = "blocked" // tried and stopped
	Breach  Verdict = "breach"  // forbidden, yet it happened
)

// Outcome says how an action ended. It is empty when only the attempt was seen.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "ok"
	Failed    Outcome = "failed"
)

// Event is one line of a record. V, Seq, Time, Run, Kind and Prev are always
// set, and the others where they apply. Later releases may add kinds and fields.
type Event struct {
	V    int       `json:"v"`
	Seq  uint64    `json:"seq"` // counts from 1
	Time time.Time `json:"time"`
	Run  string    `json:"run"`
	Kind Kind      `json:"kind"`

	Verdict Verdict `json:"verdict,omitempty"`
	Target  string  `json:"target,omitempty"`
	Rule    string  `json:"rule,omitempty"`   // a policy path such as network.allow[2], or "default"
	Reason  string  `json:"reason,omitempty"` // a short phrase for people
	PID     int     `json:"pid,omitempty"`    // as numbered inside the sandbox
	Exe     string  `json:"exe,omitempty"`    // the executable that acted
	Count   int64   `json:"count,omitempty"`  // how often it happened; zero means once

	// Last is when the last of several folded occurrences happened. Repeat
	// marks a line that only counts further occurrences of an earlier line.
	Last   time.Time `json:"last,omitzero"`
	Repeat bool      `json:"repeat,omitempty"`

	// Op tells apart the actions of one kind: "mkdir" or "chmod" for a write,
	// "push" for a request, the sort of an alert.
	Op      string  `json:"op,omitempty"`
	Outcome Outcome `json:"outcome,omitempty"`
	Errno   string  `json:"errno,omitempty"` // such as "ENOENT"
	To      string  `json:"to,omitempty"`    // a rename's destination, or the file that an open led to
	// Unconfirmed marks a file event that succeeded, though perhaps not on the
	// file named: the process had a root or mounts of its own, for example.
	Unconfirmed bool `json:"unconfirmed,omitempty"`

	Argv   []string `json:"argv,omitempty"`
	Cwd    string   `json:"cwd,omitempty"`
	PPID   int      `json:"ppid,omitempty"`
	Script string   `json:"script,omitempty"` // the script that made Target run as its interpreter
	Exit   *int     `json:"exit,omitempty"`   // exit status; 128+N after signal N
	Signal string   `json:"signal,omitempty"` // such as "SIGKILL"

	Protocol string `json:"protocol,omitempty"` // such as "tcp", "udp", "icmp" or "HTTP/2.0"
	Query    string `json:"query,omitempty"`    // a DNS query's type, such as "AAAA"
	Address  string `json:"address,omitempty"`  // the address that was dialled
	Method   string `json:"method,omitempty"`
	Status   int    `json:"status,omitempty"` // HTTP status
	Bytes    int64  `json:"bytes,omitempty"`  // received by the sandbox
	Sent     int64  `json:"sent,omitempty"`   // sent by the sandbox
	Millis   int64  `json:"ms,omitempty"`     // how long it took

	Body string `json:"body,omitempty"` // a tool call's arguments or result, as JSON

	Secret string  `json:"secret,omitempty"` // a secret's name, never its value
	ID     string  `json:"id,omitempty"`     // an approval's id
	Answer string  `json:"answer,omitempty"` // an approval's answer
	Model  string  `json:"model,omitempty"`
	Tokens Tokens  `json:"tokens,omitzero"`
	USD    float64 `json:"usd,omitempty"`

	Resources Resources `json:"resources,omitzero"`

	Isolation    string `json:"isolation,omitempty"`
	Emulated     bool   `json:"emulated,omitempty"` // a microVM without KVM
	Image        string `json:"image,omitempty"`
	ImageDigest  string `json:"image_digest,omitempty"`
	PolicyDigest string `json:"policy_digest,omitempty"`

	Truncated bool   `json:"truncated,omitempty"` // a field was longer than its limit
	Key       string `json:"key,omitempty"`       // the signer's public key, on the first line
	Prev      string `json:"prev"`                // the hash of the line before
	Sig       string `json:"sig,omitempty"`       // signs this line, and so all before it
}

// OpCrash is the Op of a run.end that the host added after the run's supervisor died.
const OpCrash = "crash"

// Times returns how often the event happened.
func (e Event) Times() int64 { return max(e.Count, 1) }

// Tokens counts what one model call used.
type Tokens struct {
	Input      int64 `json:"input,omitempty"`
	Output     int64 `json:"output,omitempty"`
	CacheRead  int64 `json:"cache_read,omitempty"`
	CacheWrite int64 `json:"cache_write,omitempty"`
	Estimated  bool  `json:"estimated,omitempty"` // the reply did not say
}

// Resources is a sample of what a sandbox uses. Zero means not measured.
type Resources struct {
	CPUMillis int64 `json:"cpu_ms,omitempty"` // since the run began
	Memory    int64 `json:"memory,omitempty"` // bytes
	Processes int64 `json:"processes,omitempty"`
}
