package journal

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
)

// Format names a kind of stored file, and the version that is written. A version only adds fields to the one before.
type Format struct {
	Name    string
	Version int
	// NoSync does not wait for the disk.
	NoSync bool
}

func (f Format) prefix() string { return "glassroom " + f.Name + " " }

// WriteFile durably replaces a file with a header line and value. It uses gob
// because JSON cannot represent a file name that is not UTF-8.
func WriteFile[T any](path string, format Format, value *T) error {
	err := atomicfile.Options{TempSuffix: ".tmp", NoSync: format.NoSync}.Fill(path, func(f *os.File) error {
		out := bufio.NewWriter(f)
		fmt.Fprintf(out, "%s%d\n", format.prefix(), format.Version) // Flush reports a failure
		return errors.Join(gob.NewEncoder(out).Encode(value), out.Flush())
	})
	if err != nil || format.NoSync {
		return err
	}
	return atomicfile.Sync(filepath.Dir(path))
}

// ReadFile reads what WriteFile wrote, in this version or an earlier one.
func ReadFile[T any](path string, format Format, value *T) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	in := bufio.NewReader(f)
	line, _ := in.ReadSlice('\n')
	number, named := strings.CutPrefix(strings.TrimSuffix(string(line), "\n"), format.prefix())
	switch version, _ := strconv.Atoi(number); {
	case !named || version < 1:
		return fmt.Errorf("%s is damaged: it does not start as a file of its kind does", path)
	case version > format.Version:
		return fmt.Errorf("%s is in format %d, and this glassroom reads format %d; upgrade glassroom", path, version, format.Version)
	}
	if err := gob.NewDecoder(in).Decode(value); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}
