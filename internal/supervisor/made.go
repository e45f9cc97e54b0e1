package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// madeIn is monitor.Sandbox.Made for a share. The monitor asks after the fact, when
// the workload may have removed what an earlier run made, so that is noted now.
func madeIn(share wall.Share) func(name string) bool {
	earlier := map[string]bool{}
	if share.Layer != "" {
		upper := filepath.Join(share.Layer, "upper")
		// What cannot be listed is left to inLayer.
		_ = filepath.WalkDir(upper, func(at string, entry fs.DirEntry, err error) error {
			// A device is the mark of a deleted file, which the workload did not make.
			if err == nil && entry.Type()&fs.ModeDevice == 0 && !entry.IsDir() {
				earlier[share.Target+at[len(upper):]] = true
			}
			return nil
		})
	}
	return func(name string) bool {
		for at := name; len(at) > len(share.Target); at = path.Dir(at) {
			if earlier[at] {
				return true
			}
		}
		return inLayer(share, name)
	}
}

// inLayer reports whether a path of a share is one that a workload made or
// moved. It stops at the first link.
func inLayer(share wall.Share, name string) bool {
	if share.Layer == "" {
		return false
	}
	at := filepath.Join(share.Layer, "upper")
	for step := range strings.SplitSeq(strings.TrimPrefix(name, share.Target+"/"), "/") {
		at += "/" + step
		info, err := os.Lstat(at)
		if err != nil {
			return !errors.Is(err, os.ErrNotExist)
		}
		if !info.IsDir() {
			break
		}
	}
	return true
}
