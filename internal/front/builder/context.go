package builder

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

func (b *build) openContext() (*tree.Context, error) {
	dir, err := FindContext(b.Context)
	if err != nil {
		return nil, err
	}
	home, _ := filepath.EvalSymlinks(environ.Get(b.Sandbox.Environ, "HOME"))
	if !filepath.IsAbs(home) {
		home = ""
	}
	if project.TooWide(dir, home) {
		return nil, errclass.Denied("%s cannot be the context, as it has your whole home folder; name a project's folder", dir)
	}
	if place, found := project.CredentialsAround(dir, home); found {
		return nil, errclass.Denied("%s cannot be the context, as %s is where credentials are kept", dir, place)
	}
	workspace := b.Sandbox.Policy.Workspace
	opts := tree.ContextOptions{
		Dir: dir, Hiding: hide.Rules{Workspace: workspace.Path, Hide: workspace.Hide, Show: workspace.Show}, Ignore: b.Ignore,
	}
	if workspace.Path == "" || !subpath.Within(dir, workspace.Path) && !subpath.Within(workspace.Path, dir) {
		opts.Hiding.Workspace = dir
	}
	if !subpath.Within(dir, b.state.Dir()) { // a server keeps uploaded files there
		opts.State = b.state.Dir()
	}
	if opts.Ignore == nil {
		if opts.Ignore, err = ReadInside(dir, ".dockerignore"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if opts.Ignore, err = dockerfile.Text(opts.Ignore); err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	return tree.OpenContext(opts)
}

// FindContext returns a folder's absolute path, free of links.
func FindContext(name string) (string, error) {
	dir, err := filepath.Abs(name)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if info, statErr := os.Stat(dir); name == "" || err != nil || statErr != nil || !info.IsDir() {
		return "", fmt.Errorf("the context %.200q is not a folder; name the folder that COPY is to read, such as .", name) //nolint:staticcheck // a path
	}
	return dir, nil
}

// ReadInside reads a Dockerfile or a .dockerignore that came with a folder, and so follows no link out of it.
func ReadInside(dir, name string) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	f, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		if target, linkErr := root.Readlink(name); linkErr == nil {
			return nil, fmt.Errorf("%s is a link to %.200s, which is no file in %s; put a copy in its place", name, target, dir)
		}
		return nil, fmt.Errorf("read %s: %w", filepath.Join(dir, name), errors.Unwrap(err))
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", filepath.Join(dir, name))
	}
	return io.ReadAll(io.LimitReader(f, dockerfile.MaxSize+1))
}

// reportWithheld names each file once that a step would have taken as it is, but for the policy.
func (b *build) reportWithheld() {
	for _, told := range []struct {
		treatment judge.Treatment
		format    string
	}{
		{judge.Hidden, "left out, as the policy hides them: %s (workspace.show lets a file in)"},
		{judge.Redacted, "taken with placeholders for their secrets: %s"},
		{judge.Replaced, "taken as git has them, since your version could have a secret: %s"},
	} {
		const most = 20
		names := slices.DeleteFunc(b.context.Withheld(told.treatment), func(name string) bool { return b.told[name] })
		for _, name := range names {
			b.told[name] = true
		}
		if len(names) > most {
			names = append(names[:most:most], fmt.Sprintf("and %d more", len(names)-most))
		}
		if len(names) > 0 {
			b.notice(fmt.Sprintf(told.format, strings.Join(names, ", ")))
		}
	}
}
