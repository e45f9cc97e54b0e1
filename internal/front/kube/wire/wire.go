// Package wire is what a front and a sandbox's pod agree on: the pod's folders,
// its setup, and the calls between them. Both ends are outside the sandbox, but a
// pod is next to one, so a front bounds what it reads.
package wire

import (
	"crypto/ed25519"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

// Version is that of Setup and of the calls. A paused sandbox resumes on the image that
// it had, so a front must go on speaking this version to it.
const Version = 1

// AboutVersion, in a State, is the fleet.Version whose settings the pod applies. One that says none ignores
// volumes and built templates, so a front gives it up for a sandbox that has those.
const AboutVersion = 2

// Port is where a pod listens for fronts.
const Port = 8791

// The places in a pod. No policy may share them with the sandbox.
const (
	Home         = "/glassroom"
	SetupDir     = Home + "/setup" // a Secret of the pod's own
	SetupFile    = "setup.json"
	PolicyFile   = "policy.yaml"
	StateDir     = Home + "/state"
	PodDir       = Home + "/berth"   // the pod's own folder of the shared volume
	BudgetsDir   = Home + "/budgets" // the ledgers, which all pods share
	VolumesDir   = Home + "/volumes" // a folder for each of the sandbox's volumes, by its id, and LedgerFolder
	LedgerFolder = "ledger"
)

// The names in PodDir, besides the folders that OpSave is asked for.
const (
	PausedFolder  = "paused"
	RestoreFolder = "restore"
	UploadsFolder = "uploads"
	// RecordPrefix starts the name of each record. A build has one for each RUN.
	RecordPrefix = "audit"
)

// Setup is what a pod is told as it starts.
type Setup struct {
	V int `json:"v"`
	// Key is the pod's own, and Front the only one that it listens to.
	Key      ed25519.PrivateKey `json:"key"`
	Front    ed25519.PublicKey  `json:"front"`
	Template templates.Template `json:"template"`
	// SnapshotKey is that of the lineage which begins in this pod.
	SnapshotKey []byte `json:"snapshot_key"`
	// Warm starts the sandbox before it has a client.
	Warm bool `json:"warm,omitempty"`
}

// Op is what a request asks for.
type Op string

// After the reply to OpDial, the stream is a connection to the port. OpBuild has a reply for each line of its log, and a last one.
const (
	OpLaunch     Op = "launch"
	OpDescribe   Op = "describe"
	OpKill       Op = "kill"
	OpSetTimeout Op = "set-timeout"
	OpExtend     Op = "extend"
	OpSetEgress  Op = "set-egress"
	OpSamples    Op = "samples"
	OpPause      Op = "pause"
	OpSave       Op = "save"
	OpDial       Op = "dial"
	OpSetSecrets Op = "set-secrets"
	OpLogs       Op = "logs"
	OpBuild      Op = "build"
)

// Request opens a stream. Each Op reads the fields that it needs.
type Request struct {
	Op     Op      `json:"op"`
	Launch *Launch `json:"launch,omitempty"`
	// SnapshotKey is that of the lineage which Launch restores, if it does.
	SnapshotKey []byte         `json:"snapshot_key,omitempty"`
	Timeout     time.Duration  `json:"timeout,omitempty"`
	Egress      egress.Options `json:"egress,omitzero"`
	Internet    *bool          `json:"internet,omitempty"`
	Reason      string         `json:"reason,omitempty"`
	FilesOnly   bool           `json:"files_only,omitempty"`
	Folder      string         `json:"folder,omitempty"`
	Port        int            `json:"port,omitempty"`
	// Secrets are those that the network options name, at a launch and at each change of either.
	Secrets account.SecretValues `json:"secrets,omitzero"`
	Logs    fleet.LogQuery       `json:"logs,omitzero"`
	Build   *Build               `json:"build,omitempty"`
}

// Build is what a pod builds in place of a sandbox. Its uploads are in UploadsFolder.
type Build struct {
	Owner      string           `json:"owner"`
	Recipe     templates.Recipe `json:"recipe"`
	Registries []string         `json:"registries"`
	Repository string           `json:"repository"`
}

// Launch is how a pod's sandbox starts.
type Launch struct {
	About   fleet.About   `json:"about"`
	Timeout time.Duration `json:"timeout"`
	// From is empty, or RestoreFolder in PodDir.
	From       string `json:"from,omitempty"`
	FilesOnly  bool   `json:"files_only,omitempty"`
	OfTemplate bool   `json:"of_template,omitempty"`
	// Resume skips the check of the network options against the policy, which they have passed before.
	Resume bool `json:"resume,omitempty"`
	// VolumeQuota is that of the sandbox's key, and Ledger the name of its file in LedgerFolder.
	VolumeQuota int64  `json:"volume_quota,omitempty"`
	Ledger      string `json:"ledger,omitempty"`
}

// Reply answers a Request.
type Reply struct {
	// Refusal is for the client, and Failure for the operator.
	Refusal *refusal.Error `json:"refusal,omitempty"`
	Failure string         `json:"failure,omitempty"`
	// Over says that the sandbox has ended, or has paused and is saved.
	Over    bool             `json:"over,omitempty"`
	State   State            `json:"state,omitzero"`
	Samples []fleet.Sample   `json:"samples,omitempty"`
	Logs    []fleet.LogEntry `json:"logs,omitempty"`
	// These answer OpBuild.
	Log          *templates.LogEntry `json:"log,omitempty"`
	Image        templates.Image     `json:"image,omitzero"`
	BuildFailure *templates.Failure  `json:"build_failure,omitempty"`
}

// State is what a pod decides of its sandbox. Of two, the later has the higher Revision.
type State struct {
	Revision     int64      `json:"revision"`
	Started      time.Time  `json:"started"`
	End          time.Time  `json:"end"`
	Size         fleet.Size `json:"size"`
	Resumed      bool       `json:"resumed,omitempty"`
	AboutVersion int        `json:"about_version,omitempty"`
}

// Err returns the reply's refusal or failure, if it has one.
func (r Reply) Err() error {
	switch {
	case r.Refusal != nil && r.Refusal.Code >= 400 && r.Refusal.Code <= 599:
		return refusal.New(r.Refusal.Code, "%.1000s", r.Refusal.Message)
	case r.Refusal != nil:
		return fmt.Errorf("the pod refused with status %d", r.Refusal.Code)
	case r.Failure != "":
		return fmt.Errorf("in the pod: %.2000s", r.Failure)
	}
	return nil
}

const maxMessage = 8 << 20

// Write sends a message behind its length.
func Write[T Request | Reply](w io.Writer, message T) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
	return err
}

// Read takes one message, and no byte beyond it.
func Read[T Request | Reply](r io.Reader) (message T, err error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return message, err
	}
	if size > maxMessage {
		return message, fmt.Errorf("a message of %d bytes is over the limit of %d", size, maxMessage)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err != nil {
		return message, err
	}
	err = json.Unmarshal(data, &message)
	return message, err
}
