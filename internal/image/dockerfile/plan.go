// Package dockerfile reads a Dockerfile, and works out the steps that build it and the
// configuration that results. It runs on the host, and opens no file and no connection.
package dockerfile

import (
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Plan is the stages that a build needs, each after those that it uses. The last is the target.
type Plan struct {
	Stages []*Stage
	// Unused names the build arguments that no ARG declares.
	Unused []string
}

// Stage is one FROM and what follows it, with every variable expanded.
type Stage struct {
	// Name is the one after AS, or else "stage-N".
	Name string
	Base Source
	// Steps are the instructions that change files. The others have gone into Config.
	Steps  []Step
	Config v1.Config
}

// Source is where files come from. At most one field is set, and none means an empty tree.
type Source struct {
	Context bool
	Stage   *Stage
	// Image is a digest that Options.Resolve gave.
	Image string
}

// Step is an instruction that changes files. One of its pointers is set.
type Step struct {
	Line int
	// Text is the instruction as it is written, without here-documents.
	Text    string
	Run     *Run
	Copy    *Copy
	Workdir *Workdir
}

// Workdir makes a folder that is missing, for a user.
type Workdir struct{ Path, User string }

// Copy is a COPY or an ADD.
type Copy struct {
	From Source
	Files
}

// Files says what a Copy takes, and where it goes.
type Files struct {
	// Sources may have wildcards.
	Sources []string
	Inline  []Document
	// Dest is absolute. It ends in a slash if it has to be a folder.
	Dest         string
	Chown, Chmod string
	Exclude      []string
	// Link copies as if into an empty image. Parents keeps the sources' folders. Unpack opens archives.
	Link, Parents, Unpack bool
}

// Document is a here-document.
type Document struct{ Name, Text string }

// Run is a RUN.
type Run struct {
	Command
	Mounts []Mount
}

// Command is what a Run starts.
type Command struct {
	// Args is empty if Script, a here-document that starts with #!, is to run instead.
	Args      []string
	Script    Document
	Env       []string
	Dir, User string
	NoNetwork bool
}

// MountType is the type= of a mount.
type MountType string

// The supported types of mount.
const (
	Bind   MountType = "bind"
	Cache  MountType = "cache"
	Tmpfs  MountType = "tmpfs"
	Secret MountType = "secret"
)

// Mount is a --mount of a Run.
type Mount struct {
	// From is for Bind.
	From Source
	MountOptions
}

// MountOptions are the rest of a Mount.
type MountOptions struct {
	Type MountType
	// Path is in From. Target is absolute; a Secret that goes only into Env has none.
	Path, Target string
	// ID names a Cache or a Secret.
	ID, Env            string
	ReadOnly, Required bool
}

// Error is a fault at a line of a Dockerfile.
type Error struct {
	File string
	Line int
	Err  error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }
