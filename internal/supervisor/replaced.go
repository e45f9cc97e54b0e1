package supervisor

import (
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// reportReplacedFiles is for writable files that are mounted by themselves. A mount
// stays with the file that it was made of, even when the host gives its name to another.
func (s *Sandbox) reportReplacedFiles() error {
	for _, share := range s.spec.Shares {
		if share.Mode != wall.WriteThrough || kinds.OwnKernel(s.policy.Isolation) {
			continue
		}
		mounted, err := os.Stat(share.Source)
		if err != nil {
			return err
		}
		if mounted.IsDir() {
			continue
		}
		s.onClose(func() error {
			if now, err := os.Stat(share.Source); err != nil || !os.SameFile(mounted, now) {
				s.notice(plain.Line(share.Source + " was replaced during the run, and lacks anything that the sandbox " +
					"wrote to it afterwards; share its folder instead"))
			}
			return nil
		})
	}
	return nil
}
