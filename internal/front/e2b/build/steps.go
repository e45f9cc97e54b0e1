package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/layers"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

const (
	defaultPath  = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxVariables = 1000
	// maxText is the longest argument, and maxEnv the most in all variables, that a program can be given.
	maxText, maxEnv = 128<<10 - 1, 512 << 10
)

// loginShell runs $0 as the daemon does, in bash if the image has that.
const loginShell = `[ -x /bin/bash ] && exec /bin/bash -l -c "$0"; exec /bin/sh -l -c "$0"`

// env is the variables so far.
func (b *build) env() []string {
	return environ.Set(slices.Clone(b.config.Env), "PATH", cmp.Or(environ.Get(b.config.Env, "PATH"), defaultPath))
}

func (b *build) expand(text string) (string, error) { return dockerfile.Expand(text, b.env()) }

// run takes a command, and perhaps a user for it alone.
func (b *build) run(ctx context.Context, args []string, _ string) (bool, error) {
	if len(args[0]) > maxText {
		return false, errors.New("the command is over 128 KiB; copy a script, and run that")
	}
	user, script := b.user, loginShell
	if len(args) > 1 {
		user = cmp.Or(args[1], user)
	}
	if b.dir == "" {
		script = "cd; " + script
	}
	name, _, _ := strings.Cut(user, ":")
	search := path.Dir(control.SudoPath) + ":" + environ.Get(b.env(), "PATH")
	env := append(environ.Set(b.env(), "PATH", search), control.KeptPath+"="+search, "USER="+name, "LOGNAME="+name)
	return b.steps.Run(ctx, "RUN "+args[0], dockerfile.Command{
		Args: []string{"/bin/sh", "-c", script, args[0]}, Env: env, Dir: cmp.Or(b.dir, "/"), User: user,
	})
}

// setEnv takes pairs of a name and a value. As in a Dockerfile, a value sees the variables from before the step.
func (b *build) setEnv(_ context.Context, args []string, _ string) (bool, error) {
	env, size := b.env(), 0
	for pair := range slices.Chunk(args, 2) {
		value, err := b.expand(pair[1])
		if err != nil {
			return false, err
		}
		if pair[0] == "" || strings.Contains(pair[0], "=") {
			return false, fmt.Errorf("%.100q is not a variable's name; if it is half of a quoted ENV in a Dockerfile, upgrade the SDK", pair[0])
		}
		if env = environ.Set(env, pair[0], value); len(env) > maxVariables {
			return false, fmt.Errorf("a template may have %d variables", maxVariables)
		}
	}
	for _, pair := range env {
		size += len(pair)
	}
	if size > maxEnv {
		return false, fmt.Errorf("a template's variables may have %d KiB in all", maxEnv>>10)
	}
	b.config.Env = env
	return false, nil
}

// absolute resolves a path against the folder of the steps.
func (b *build) absolute(files tree.Tree, name string) (string, error) {
	if path.IsAbs(name) {
		return path.Clean(name), nil
	}
	if b.dir != "" {
		return path.Join(b.dir, name), nil
	}
	user, err := layers.FindAccount(files, b.user)
	return path.Join("/", user.Home, name), err
}

func (b *build) setDir(ctx context.Context, args []string, _ string) (bool, error) {
	dir, err := b.expand(args[0])
	if err != nil {
		return false, err
	}
	var files tree.Tree = tree.Empty{}
	if !path.IsAbs(dir) && b.dir == "" {
		opened, err := b.steps.Files(ctx)
		if err != nil {
			return false, err
		}
		defer opened.Close()
		files = opened
	}
	if b.dir, err = b.absolute(files, dir); err != nil {
		return false, err
	}
	return b.steps.Write(ctx, fmt.Sprintf("WORKDIR %q for %q", b.dir, b.user), func(below tree.Tree) (builder.Change, error) {
		file, _, err := tree.Stat(below, b.dir)
		if err == nil && file.IsDir() || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		owner, err := layers.FindAccount(below, b.user)
		return func(w *layers.Writer) error {
			_, err := w.MkdirAll(b.dir, tree.Folder(0o755, owner.UID, owner.GID))
			return err
		}, err
	})
}

// setUser adds the account if the image lacks it.
func (b *build) setUser(ctx context.Context, args []string, _ string) (_ bool, err error) {
	if b.user, err = b.expand(args[0]); err != nil {
		return false, err
	}
	name, _, _ := strings.Cut(b.user, ":")
	return b.steps.Write(ctx, fmt.Sprintf("USER %q", name), func(below tree.Tree) (builder.Change, error) { return addAccount(below, name) })
}
