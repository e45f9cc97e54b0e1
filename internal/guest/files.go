package guest

import (
	"errors"
	"io/fs"
	"os"
	"path"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// writeFiles gives a running sandbox the settings of a preset.
func writeFiles(files []control.File) error {
	for _, file := range files {
		err := errors.Join(os.MkdirAll(path.Dir(file.Path), 0o700), os.WriteFile(file.Path, file.Data, 0o600))
		if err == nil && file.Link != "" {
			err = errors.Join(os.MkdirAll(path.Dir(file.Link), 0o700), os.Symlink(file.Path, file.Link))
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
