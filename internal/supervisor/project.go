package supervisor

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// findProject returns the project's path without links, having brought along
// its earlier runs if it has moved there. It is empty if there is no project.
func (s *Sandbox) findProject() string {
	path, err := filepath.EvalSymlinks(s.project())
	if s.project() == "" || err != nil {
		return s.project() // openWorkspace reports a missing one
	}
	s.warn(s.store.FollowProject(path))
	return path
}

// trackProject has the run follow its project if that is renamed before the
// run ends. An open folder knows its new path.
func (s *Sandbox) trackProject() error {
	folder, err := os.OpenFile(s.run.Info().Project, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	s.onClose(func() error {
		defer folder.Close()
		path, err := os.Readlink(rawfs.ProcPath(int(folder.Fd())))
		if err != nil || path == s.run.Info().Project || !isAt(folder, path) {
			return nil
		}
		s.notice(plain.Line("the project has moved to " + path))
		// The next command in the new place tries again.
		s.warn(s.run.MoveTo(path))
		return nil
	})
	return nil
}

func isAt(folder *os.File, path string) bool {
	opened, err1 := folder.Stat()
	named, err2 := os.Lstat(path)
	return err1 == nil && err2 == nil && os.SameFile(opened, named)
}

// noticeUnapplied names the newest run whose changes this one does not see,
// passing over those of another folder that was once at this path.
func (s *Sandbox) noticeUnapplied() {
	const most = 5
	ids, _ := s.store.LatestUnapplied(s.run.Info().Project, most)
	for _, id := range ids {
		if earlier, err := s.store.Get(id); err != nil || s.checkProjectOf(earlier) == nil {
			s.notice(fmt.Sprintf("run %s has unapplied changes, which this run does not see; "+
				"`glassroom diff %[1]s` shows them, and --continue=%[1]s starts from them", id))
			return
		}
	}
}

// checkProjectOf returns an error if an earlier run's project had the path of
// this one's, and was another folder.
func (s *Sandbox) checkProjectOf(earlier *store.Run) error {
	if path := earlier.Info().Project; path == "" || path != s.run.Info().Project {
		return nil
	}
	_, err := earlier.CheckProject()
	return err
}
