package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// notForBuilds says, of the policy flags that mean nothing in a build, what does their job.
var notForBuilds = map[string]string{
	"image": "FROM names the image", "user": "USER names the user", "root": "each RUN can write the root",
	"workspace": "a RUN has no workspace; use COPY", "ro": "a RUN sees no file of the host; use COPY or RUN --mount=type=bind",
	"rw": "a RUN sees no file of the host", "home": "a RUN has the image's home folder", "cache": "use RUN --mount=type=cache",
	"publish": "a RUN offers no port",
}

type buildOptions struct {
	policy             policyFlags
	file, name, target string
	args               []string
	noCache, quiet     bool
}

func imageBuildCommand() *cobra.Command {
	var o buildOptions
	cmd := &cobra.Command{
		Use:   "build [-f FILE] -t NAME DIR",
		Short: "Build an image from a Dockerfile, with each RUN in a sandbox",
		Long: `Build an image from a Dockerfile. It needs no Docker.

Each RUN is a sandbox under the policy, so by default it has no network. COPY reads
DIR, less what .dockerignore names and what the policy hides.`,
		Example: "  glassroom image build -t app .\n  glassroom image build --use apt,npm --target test -t app:test .",
		Args:    imageArgs(1, 1),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return nil, cobra.ShellCompDirectiveFilterDirs
		},
	}
	o.policy.register(cmd)
	flags := cmd.Flags()
	for name := range notForBuilds {
		flags.Lookup(name).Hidden = true
	}
	flags.Lookup("isolation").Usage = "`KIND` of isolation: gvisor or microvm"
	flags.Lookup("timeout").Usage = "end each RUN after `TIME`, such as 10m"
	flags.StringVarP(&o.file, "file", "f", "", "the Dockerfile, or - for standard input (default: DIR/Dockerfile)")
	flags.StringVarP(&o.name, "tag", "t", "", "the image's `NAME`")
	flags.StringVar(&o.target, "target", "", "build `STAGE` in place of the last")
	flags.StringArrayVar(&o.args, "build-arg", nil, "give an ARG a value, `NAME[=VALUE]`")
	flags.BoolVar(&o.noCache, "no-cache", false, "make every step afresh")
	flags.BoolVarP(&o.quiet, "quiet", "q", false, "print no steps, and the output only of one that fails")
	return addsImage(cmd, func(ctx context.Context, _ *image.Store, args []string, _ image.Progress) (image.Info, error) {
		opts, err := o.options(cmd, args[0])
		if err != nil {
			return image.Info{}, err
		}
		display := &buildDisplay{out: cmd.ErrOrStderr(), quiet: o.quiet, policy: opts.Sandbox.Policy}
		opts.Progress = display.show
		info, err := builder.Build(ctx, opts)
		display.end(ctx, err)
		return info, err
	})
}

func (o *buildOptions) options(cmd *cobra.Command, dir string) (opts builder.Options, err error) {
	if err := o.check(cmd); err != nil {
		return opts, err
	}
	opts = builder.Options{Name: o.name, Target: o.target, NoCache: o.noCache, Args: map[string]string{}}
	for _, arg := range o.args {
		name, value, set := strings.Cut(arg, "=")
		if !set {
			value, set = os.LookupEnv(name) // as in Docker, one that you lack keeps its default
		}
		if name == "" {
			return opts, errors.New("--build-arg: write NAME=VALUE, or NAME for a variable of yours")
		} else if set {
			opts.Args[name] = value
		}
	}
	if opts.Context, err = builder.FindContext(dir); err != nil {
		return opts, err
	}
	if err := o.readDockerfile(dir, &opts); err != nil {
		return opts, err
	}
	if err := describeCaller(&opts.Sandbox); err != nil {
		return opts, err
	}
	return opts, o.resolvePolicy(cmd, &opts)
}

func (o *buildOptions) check(cmd *cobra.Command) error {
	for name, instead := range notForBuilds {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is not for a build: %s", name, instead)
		}
	}
	if kind := policy.Isolation(strings.ToLower(o.policy.isolation)); kind == policy.Container || kind == policy.Wasm {
		return fmt.Errorf("--isolation %s cannot build, as a RUN needs a kernel of the sandbox's own; use gvisor", kind)
	}
	if o.name == "" {
		return errors.New("the image needs a name; pass -t NAME")
	}
	return nil
}

// resolvePolicy takes the policy that a run would have here. A context in another
// project has that project's, since it says what is hidden there.
func (o *buildOptions) resolvePolicy(cmd *cobra.Command, opts *builder.Options) error {
	here, err := findPlace()
	if err != nil {
		return err
	}
	at := here
	if root := project.Root(opts.Context, here.home); root != here.root {
		there := place{dir: opts.Context, home: here.home, root: root}
		own, err := there.findPolicy()
		if err != nil {
			return err
		}
		if own != "" || !subpath.Within(opts.Context, here.root) || project.TooWide(here.root, here.home) {
			at = there
		}
	}
	finder := at
	if o.policy.file != "" {
		finder = here
	}
	file, err := finder.openPolicy(o.policy.file)
	if err != nil {
		return err
	}
	if file != nil && at != here && file.found {
		file.name = file.path
	}
	if err := file.requireAccepted(); err != nil {
		return err
	}
	p, err := o.policy.merge(cmd, at, file)
	if err != nil {
		return err
	}
	if file != nil {
		opts.Sandbox.PolicyFile = file.path
	}
	// The workspace is not shared. It is what the patterns of hidden files start from.
	if p.Workspace.Path == "" && project.TooWide(at.root, at.home) {
		p.Workspace.Path = opts.Context
	}
	p.Workspace.Mode, p.Filesystem.Read = policy.WorkspaceReadOnly, nil
	// One project's RUN must not leave anything in the cache mounts of another's.
	opts.Scope, opts.Sandbox.Policy = "project "+p.Workspace.Path+" "+at.root, p
	return at.finish(cmd.Context(), p)
}

// readDockerfile also reads the NAME.dockerignore beside it, if there is one.
func (o *buildOptions) readDockerfile(dir string, opts *builder.Options) (err error) {
	switch opts.File = o.file; o.file {
	case "-":
		if isTerminal(os.Stdin) {
			return errors.New("standard input is a terminal; pipe a Dockerfile in, or name a file")
		}
		opts.File = "Dockerfile"
		opts.Dockerfile, err = io.ReadAll(io.LimitReader(os.Stdin, dockerfile.MaxSize+1))
		return err
	case "":
		for _, name := range []string{"Dockerfile", "dockerfile", "Containerfile"} {
			if opts.Dockerfile, err = builder.ReadInside(dir, name); !errors.Is(err, fs.ErrNotExist) {
				opts.File = filepath.Join(dir, name)
				break
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s has no Dockerfile; name one with -f", dir)
		}
	default:
		opts.Dockerfile, err = readNamed(o.file)
	}
	if err != nil {
		return err
	}
	if info, err := os.Stat(opts.File); err != nil || !info.Mode().IsRegular() {
		return nil // a pipe has nothing beside it
	}
	opts.Ignore, err = builder.ReadInside(filepath.Dir(opts.File), filepath.Base(opts.File)+".dockerignore")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func readNamed(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("-f: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, dockerfile.MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("-f: %w", err)
	}
	return data, nil
}
