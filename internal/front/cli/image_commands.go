package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
)

func imageCommand() *cobra.Command {
	return commandGroup("image", "Manage the images that sandboxes use as their root file system",
		imagePullCommand(), imageBuildCommand(), imageImportCommand(), imageCommitCommand(), imageListCommand(), imageRemoveCommand(),
		imageExportCommand(), imagePruneCommand())
}

// imageArgs checks the count of arguments, and shows the usage if it is wrong.
func imageArgs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// imageMaker is the work of a command that adds one image.
type imageMaker func(ctx context.Context, images *image.Store, args []string, progress image.Progress) (image.Info, error)

// untilInterrupted ends at the first signal, so that what is half made can be cleared away. A second signal kills.
func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func addsImage(cmd *cobra.Command, build imageMaker) *cobra.Command {
	cmd.RunE = withStore(func(cmd *cobra.Command, st *store.Store, args []string) error {
		ctx, stop := untilInterrupted(cmd.Context())
		defer stop()
		progress, done := imageProgress(cmd.Name())
		info, err := build(ctx, image.NewStore(st), args, progress)
		done()
		if err != nil && ctx.Err() != nil {
			return errors.New("interrupted; no image was added")
		} else if err != nil {
			return err
		}
		return printResult(cmd, info, fmt.Sprintf("%s  %s  %s\n", info.Names[0], info.Digest, timeline.Size(info.Size)))
	})
	return withJSON("print the image as JSON", cmd)
}

func imagePullCommand() *cobra.Command {
	return addsImage(&cobra.Command{
		Use:     "pull REFERENCE",
		Short:   "Fetch an image from a registry, with your Docker credentials",
		Example: "  glassroom image pull debian:12",
		Args:    imageArgs(1, 1),
	}, func(ctx context.Context, images *image.Store, args []string, progress image.Progress) (image.Info, error) {
		caller := image.Caller{Env: os.Environ(), Home: os.Getenv("HOME")}
		return images.Pull(ctx, args[0], image.Options{Caller: caller, Progress: progress})
	})
}

func imageImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import SOURCE NAME",
		Short: "Store an OCI layout, a `docker save` archive or a root file system",
		Long: "Store an OCI layout, a `docker save` archive or a root file system.\n" +
			"SOURCE is a folder, a tar archive, or - for an archive on standard input.",
		Example: "  docker save app:dev | glassroom image import - app:dev\n  glassroom image import ./rootfs my-root",
		Args:    imageArgs(2, 2),
	}
	selected := cmd.Flags().String("select", "", "`NAME` of the image to take, if SOURCE has several")
	return addsImage(cmd, func(ctx context.Context, images *image.Store, args []string, progress image.Progress) (image.Info, error) {
		opts := image.ImportOptions{Name: args[1], Select: *selected, Progress: progress}
		if args[0] != "-" {
			return images.Import(ctx, args[0], opts)
		}
		if isTerminal(os.Stdin) {
			return image.Info{}, errors.New("standard input is a terminal; pipe an archive in, or name a file")
		}
		return images.ImportFile(ctx, os.Stdin, opts)
	})
}

func imageCommitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "commit [RUN] NAME",
		Short: "Store the root that a run with `--root ephemeral` left behind",
		Example: "  glassroom run --image debian:12 --user root --root ephemeral --use apt -- " +
			"sh -c 'apt-get update && apt-get install -y jq'\n" +
			"  glassroom image commit with-jq",
		Args:              imageArgs(1, 2),
		ValidArgsFunction: completeRun,
	}
	return addsImage(cmd, func(ctx context.Context, images *image.Store, args []string, progress image.Progress) (image.Info, error) {
		last := len(args) - 1
		run, err := openRun(runArg(args[:last]))
		if err != nil {
			return image.Info{}, err
		}
		return images.Commit(ctx, run, image.CommitOptions{Name: args[last], Progress: progress})
	})
}

func imageListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List stored images", Args: imageArgs(0, 0)}
	cmd.RunE = withStore(func(cmd *cobra.Command, st *store.Store, _ []string) error {
		list, err := image.NewStore(st).List()
		if err != nil {
			return err
		}
		rows := []string{"NAME\tDIGEST\tSIZE\tFROM\tADDED"}
		for _, info := range list {
			rows = append(rows, fmt.Sprintf("%s\t%.*s\t%s\t%s\t%s", plain.Line(cmp.Or(strings.Join(info.Names, ", "), "(no name)")),
				len("sha256:")+image.ShortDigest, info.Digest, timeline.Size(info.Size), info.Origin,
				info.Added.Local().Format("2006-01-02 15:04")))
		}
		return printResult(cmd, list, table(rows))
	})
	return withJSON("print the images as JSON", cmd)
}

func imageRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm NAME|DIGEST...",
		Short:             "Remove images that no run is using",
		Args:              imageArgs(1, 1000),
		ValidArgsFunction: completeImage,
		RunE: withStore(func(cmd *cobra.Command, st *store.Store, args []string) (err error) {
			for _, name := range args {
				err = errors.Join(err, image.NewStore(st).Remove(cmd.Context(), name))
			}
			return err
		}),
	}
}

func imagePruneCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "prune", Short: "Remove the cached steps of builds, and what interrupted pulls left", Args: imageArgs(0, 0)}
	unnamed := cmd.Flags().Bool("unnamed", false, "also remove the images that are listed as (no name)")
	cmd.RunE = withStore(func(cmd *cobra.Command, st *store.Store, _ []string) error {
		pruned, err := image.NewStore(st).Prune(cmd.Context(), *unnamed)
		if err != nil {
			return err
		}
		if pruned.Building {
			cmd.PrintErrln("glassroom: a build is under way, so the steps of builds were kept")
		}
		return printResult(cmd, pruned, fmt.Sprintf("removed %s, %s and %s\n",
			patch.Count(pruned.Steps, "build step"), patch.Count(pruned.Downloads, "download"), patch.Count(pruned.Images, "unnamed image")))
	})
	return withJSON("print the counts as JSON", cmd)
}

// completeImage is the shell completion of a stored image's name.
func completeImage(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var list []image.Info
	if st, err := openStore(); err == nil {
		list, _ = image.NewStore(st).List()
	}
	var names []cobra.Completion
	for _, info := range list {
		names = append(names, info.Names...)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// imageProgress returns a progress bar on standard error, if that is a terminal,
// and the function that erases it.
func imageProgress(label string) (progress image.Progress, done func()) {
	if !takesEscapes(os.Stderr) {
		return nil, func() {}
	}
	const width, eraseLine = 24, "\r\x1b[K"
	var drawn time.Time
	progress = func(got, total int64) {
		if time.Since(drawn) < 100*time.Millisecond && got != total {
			return
		}
		drawn = time.Now()
		line := timeline.Size(got)
		if total > 0 {
			bar := strings.Repeat("=", int(min(got, total)*width/total))
			line = fmt.Sprintf("[%-*s] %s of %s", width, bar, line, timeline.Size(total))
		}
		fmt.Fprintf(os.Stderr, "%s%s %s", eraseLine, plain.Line(label), line)
	}
	return progress, func() {
		if !drawn.IsZero() {
			fmt.Fprint(os.Stderr, eraseLine)
		}
	}
}
