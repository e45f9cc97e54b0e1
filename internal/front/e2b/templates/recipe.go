package templates

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

// Recipe says how a template's image is built.
type Recipe struct {
	// Build is TEMPLATE:BUILD, the two ids.
	Build string `json:"build"`
	// Image is the base as a client named it, unless From is set. Login may be zero.
	Image string    `json:"image,omitempty"`
	Login Login     `json:"login,omitzero"`
	From  *Template `json:"from,omitempty"`
	Steps []Step    `json:"steps,omitempty"`
	// Force pulls the base again, and takes every step afresh.
	Force bool `json:"force,omitempty"`
	// Room is how many bytes the build may add to its key's images.
	Room int64 `json:"room"`
}

// DefaultRegistry is where builds may pull from unless the operator names others.
const DefaultRegistry = "docker.io"

// ParseRegistries checks the operator's list, in which "none" stands for no registry at all.
func ParseRegistries(given []string) ([]string, error) {
	switch {
	case len(given) == 0:
		return []string{DefaultRegistry}, nil
	case slices.Equal(given, []string{"none"}):
		return nil, nil
	}
	for _, entry := range given {
		if _, err := imagename.ParseScope(entry); err != nil {
			return nil, err
		}
	}
	return given, nil
}

// Login is a client's own, for the registry of its base image.
type Login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// Step is an instruction as E2B's clients send it.
type Step struct {
	Type string   `json:"type"`
	Args []string `json:"args"`
	// FilesHash names the upload of a COPY.
	FilesHash string `json:"filesHash,omitempty"`
	Force     bool   `json:"force,omitempty"`
}

// The types of a Step.
const (
	Run     = "RUN"
	Copy    = "COPY"
	Env     = "ENV"
	Workdir = "WORKDIR"
	User    = "USER"
)

const maxSteps = 500

// CheckSteps refuses steps whose form is wrong.
func CheckSteps(steps []Step) error {
	if len(steps) > maxSteps {
		return refusal.New(http.StatusBadRequest, "a template may have %d steps; join some of its commands", maxSteps)
	}
	for i, step := range steps {
		if problem := step.problem(); problem != "" {
			return refusal.New(http.StatusBadRequest, "step %d (%.20s) %s", i+1, step.Type, problem)
		}
	}
	return nil
}

func (s Step) problem() string {
	switch {
	case !slices.Contains([]string{Run, Copy, Env, Workdir, User}, s.Type):
		return "is none of RUN, COPY, ENV, WORKDIR and USER"
	case len(s.Args) == 0 || s.Args[0] == "":
		return "has no argument"
	case strings.Contains(strings.Join(s.Args, ""), "\x00"):
		return "has a NUL byte"
	case s.Type == Env && len(s.Args)%2 != 0:
		return "needs a value for each name"
	case s.Type == Copy && (len(s.Args) < 2 || !IsFilesHash(s.FilesHash)):
		return "needs a source, a destination and the hash of its files"
	}
	return ""
}

// IsFilesHash reports whether a text can name an upload.
func IsFilesHash(text string) bool {
	return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == ""
}

// Image is what a Recipe has given.
type Image struct {
	// Name is for Template.Image, as User and Dir are for theirs.
	Name string `json:"name"`
	User string `json:"user"`
	Dir  string `json:"dir,omitempty"`
	Size int64  `json:"size"`
}

// LogEntry is a line of a build's log. Its message is safe to show in a terminal.
type LogEntry struct {
	Time    time.Time `json:"timestamp"`
	Level   string    `json:"level"`
	Step    string    `json:"step,omitempty"`
	Message string    `json:"message"`
}

// The levels of a LogEntry. Output is what a command has printed, and is shown as Info.
const (
	Info   = "info"
	Warn   = "warn"
	Error  = "error"
	Output = "output"
)

// The names of the steps before the first and after the last. The others are numbers, from 1.
const (
	BaseStep     = "base"
	FinalizeStep = "finalize"
)

// Log takes a build's log, from any goroutine.
type Log func(LogEntry)

// Printf adds a line.
func (l Log) Printf(level, step, format string, args ...any) {
	l(LogEntry{Time: time.Now().UTC(), Level: level, Step: step, Message: fmt.Sprintf(format, args...)})
}

// Failure is why a build failed, in words for its client.
type Failure struct {
	Step    string `json:"step,omitempty"`
	Message string `json:"message"`
}

func (f *Failure) Error() string { return f.Message }
