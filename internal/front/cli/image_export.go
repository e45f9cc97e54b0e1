package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/image"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func imageExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "export NAME|DIGEST",
		Short:             "Write an image as an OCI archive, for `docker load` or `image import`",
		Example:           "  glassroom image export app:dev | docker load\n  glassroom image export app:dev -o app.tar",
		Args:              imageArgs(1, 1),
		ValidArgsFunction: completeImage,
	}
	output := cmd.Flags().StringP("output", "o", "-", "write to `FILE`; - is standard output")
	cmd.RunE = withStore(func(cmd *cobra.Command, st *store.Store, args []string) error {
		images := image.NewStore(st)
		export := func(ctx context.Context, out io.Writer) error {
			if isTerminal(out) {
				return errors.New("an archive cannot be shown in a terminal; add -o FILE, or pipe it to `docker load`")
			}
			progress, done := imageProgress(cmd.Name())
			defer done()
			return images.Export(ctx, args[0], out, progress)
		}
		if *output == "-" {
			return export(cmd.Context(), cmd.OutOrStdout())
		}
		return exportToPath(cmd.Context(), *output, export)
	})
	return cmd
}

// exportToPath replaces a file only once the whole archive is written. A pipe or a device is written as it is.
func exportToPath(ctx context.Context, path string, export func(context.Context, io.Writer) error) error {
	if target, err := os.Stat(path); err == nil && !target.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(export(ctx, f), f.Close())
	}
	if _, err := os.Readlink(path); err == nil {
		return fmt.Errorf("%s is a symbolic link; name the file itself", path)
	}
	ctx, stop := untilInterrupted(ctx)
	defer stop()
	started := false
	err := atomicfile.Options{}.Fill(path, func(f *os.File) error {
		started = true
		return export(ctx, f)
	})
	if cause, ok := errors.AsType[*fs.PathError](err); ok && !started {
		return fmt.Errorf("write %s in %s: %w", filepath.Base(path), filepath.Dir(path), cause.Err)
	}
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted; no file was written")
	}
	return err
}
