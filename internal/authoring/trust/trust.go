// Package trust remembers which policy files the user has accepted. It runs on
// the host, and keeps its records in the state folder, which no sandbox sees.
//
// Acceptance is of one file's exact bytes at one place, of the files that it
// refers to, and of where its shared paths lead.
package trust

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const version = 1

// Content is all that an acceptance covers, and the form in which it is kept.
type Content struct {
	Version int    `json:"version"`
	Path    string `json:"path"`
	Digest  string `json:"digest"`
	// Files maps the files that the policy refers to to their digests.
	Files map[string]string `json:"files,omitempty"`
	// Links maps the paths that it names, and that pass through a symbolic
	// link, to where they lead.
	Links map[string]string `json:"links,omitempty"`
}

// Describe gathers the content of the policy p, parsed from data, the file at
// the absolute path.
func Describe(path string, data []byte, p *policy.Policy) (*Content, error) {
	c := &Content{Version: version, Path: path, Digest: digest(data), Files: map[string]string{}, Links: map[string]string{}}
	return c, c.addReferences(p)
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func recordPath(stateDir, path string) string {
	return filepath.Join(stateDir, "trust", digest([]byte(path))+".json")
}

// NotAccepted is the error for content that the user has not accepted.
type NotAccepted struct {
	// Cause is a phrase such as "has changed since you accepted it".
	Cause string
}

func (e *NotAccepted) Error() string { return "the policy " + e.Cause }

// Check returns nil if this very content is accepted, and *NotAccepted if not.
func (c *Content) Check(stateDir string) error {
	record := recordPath(stateDir, c.Path)
	data, err := os.ReadFile(record)
	if errors.Is(err, fs.ErrNotExist) {
		return &NotAccepted{"has not been accepted"}
	} else if err != nil {
		return fmt.Errorf("read the acceptance of %s: %w", c.Path, err)
	}
	var old Content
	switch err := json.Unmarshal(data, &old); {
	case old.Version > version:
		return fmt.Errorf("%s has version %d, and this Glassroom reads version %d; upgrade it, or run `glassroom trust` again",
			record, old.Version, version)
	case err != nil || old.Version != version:
		return &NotAccepted{"has a damaged record of acceptance"}
	case old.Digest != c.Digest:
		return &NotAccepted{"has changed since you accepted it"}
	}
	if name := firstDifference(old.Links, c.Links); name != "" {
		return &NotAccepted{"names " + name + ", which leads somewhere else since you accepted it"}
	}
	if name := firstDifference(old.Files, c.Files); name != "" {
		return &NotAccepted{"refers to " + name + ", which has changed since you accepted it"}
	}
	return nil
}

func firstDifference(a, b map[string]string) string {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(a)), slices.Sorted(maps.Keys(b))) {
		if a[name] != b[name] {
			return name
		}
	}
	return ""
}

// Accept records the content as accepted, in place of any earlier one.
func (c *Content) Accept(stateDir string) error {
	data, err := json.Marshal(c)
	if err == nil {
		err = store.WriteFile(recordPath(stateDir, c.Path), data)
	}
	if err != nil {
		return fmt.Errorf("record the acceptance of %s: %w", c.Path, err)
	}
	return nil
}

// Revoke forgets the acceptance of a file, and reports whether there was one.
func Revoke(stateDir, path string) (bool, error) {
	err := os.Remove(recordPath(stateDir, path))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
