package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/schema"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/record/seal"
	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// place is where the caller stands. Its paths are free of symbolic links.
type place struct {
	dir, home string
	// root is the git repository around dir, else dir.
	root string
}

func findPlace() (place, error) {
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return place{}, fmt.Errorf("find the current folder: %w", err)
	}
	home := os.Getenv("HOME")
	if !filepath.IsAbs(home) {
		home = ""
		if u, err := user.Current(); err == nil {
			home = u.HomeDir
		}
	}
	if target, err := filepath.EvalSymlinks(home); err == nil && home != "" {
		home = target
	}
	return place{dir: dir, home: home, root: project.Root(dir, home)}, nil
}

// finish makes a merged policy ready to run.
func (at place) finish(ctx context.Context, p *policy.Policy) error {
	if err := at.settleWorkspace(p); err != nil {
		return err
	}
	return at.complete(ctx, p)
}

// complete applies presets, and checks the policy and the files that it needs.
func (at place) complete(ctx context.Context, p *policy.Policy) error {
	if err := at.expandPresets(ctx, p); err != nil {
		return err
	}
	if err := p.Validate(); err != nil {
		return err
	}
	return checkPolicyFiles(p)
}

func (at place) expandPresets(ctx context.Context, p *policy.Policy) error {
	config := glassroom.Config{Policy: p, Environ: os.Environ(), Dir: at.dir}
	config.StateDir, _ = stateDir() // without one, presets ask their tools each time
	if !filepath.IsAbs(os.Getenv("HOME")) {
		config.Environ = append(config.Environ, "HOME="+at.home)
	}
	expanded, err := glassroom.ExpandPresets(ctx, config)
	if err == nil {
		*p = *expanded
	}
	return err
}

func (at place) settleWorkspace(p *policy.Policy) error {
	w := &p.Workspace
	switch {
	case w.Mode == policy.WorkspaceNone:
		w.Path = ""
	case w.Path != "":
		target, err := filepath.EvalSymlinks(w.Path)
		if info, statErr := os.Stat(target); err != nil || statErr != nil || !info.IsDir() {
			return p.Fault("workspace.path", w.Path+" is not a folder")
		}
		w.Path = target
	case project.TooWide(at.root, at.home):
		return fmt.Errorf("%s would be the workspace, which would show the sandbox your whole home folder; run from a project folder, "+
			"or pass --workspace none", at.root)
	default:
		w.Path = at.root
	}
	return nil
}

// checkPolicyFiles finds a missing file before anything is started.
func checkPolicyFiles(p *policy.Policy) error {
	var errs []error
	check := func(key, path string) {
		if _, err := os.Stat(path); path == "" || err == nil || len(errs) == 10 {
			return
		} else if errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, p.Fault(key, path+" does not exist"))
		} else {
			errs = append(errs, p.Fault(key, err.Error()))
		}
	}
	for i, path := range p.Filesystem.Read {
		check(fmt.Sprintf("filesystem.read[%d]", i), path)
	}
	for i, path := range p.Network.CA {
		check(fmt.Sprintf("network.ca[%d]", i), path)
	}
	for key, file := range schemaFiles(p) {
		check(key, file)
	}
	return errors.Join(errs...)
}

// examine is finish for a policy that is not run, so that the folder from which
// it is looked at need not be fit for a workspace.
func (at place) examine(ctx context.Context, p *policy.Policy) error {
	finish := at.finish
	if p.Workspace.Path == "" && project.TooWide(at.root, at.home) {
		finish = at.complete
	}
	if err := finish(ctx, p); err != nil {
		return err
	}
	return checkAsARunWould(p)
}

// checkAsARunWould makes the checks that a run leaves to the parts that use
// each key, so that what is called valid also starts.
func checkAsARunWould(p *policy.Policy) error {
	var errs []error
	check := func(key string, err error) {
		if err != nil && len(errs) < 10 {
			// The parts name the key themselves.
			list, _, _ := strings.Cut(key, "[")
			errs = append(errs, p.Fault(key, strings.TrimPrefix(err.Error(), list+": ")))
		}
	}
	for i, name := range p.Syscalls.Deny {
		check(fmt.Sprintf("syscalls.deny[%d]", i), syscalls.CheckDeniable(name))
	}
	for i, file := range p.Network.CA {
		_, err := upstream.NewRoots("", []string{file})
		check(fmt.Sprintf("network.ca[%d]", i), err)
	}
	loaded := map[string]bool{"": true}
	for key, file := range schemaFiles(p) {
		if !loaded[file] {
			_, err := schema.Load(file)
			check(key, err)
			loaded[file] = true
		}
	}
	if _, err := seal.ParseRecipients(p.Audit.EncryptTo); err != nil {
		check("audit.encrypt_to", err)
	}
	return errors.Join(errs...)
}

// schemaFiles yields the key and value of each place for a schema, even if empty.
func schemaFiles(p *policy.Policy) iter.Seq2[string, string] {
	return func(yield func(key, file string) bool) {
		for i, tool := range p.Tools.Allow {
			if !yield(fmt.Sprintf("tools.allow[%d].schema", i), tool.Schema) {
				return
			}
		}
		for i, rule := range p.Network.Allow {
			for j, request := range rule.Requests {
				key := fmt.Sprintf("network.allow[%d].requests[%d]", i, j)
				if !yield(key+".body_schema", request.BodySchema) || !yield(key+".response_schema", request.ResponseSchema) {
					return
				}
			}
		}
	}
}
