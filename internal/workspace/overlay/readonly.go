package overlay

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// readOnly is a share that the sandbox cannot change.
type readOnly struct {
	mount
	// rights are those that files had when the overlay looked them up. It goes on
	// judging access by them, although it reports the new ones.
	rights map[string]rights
}

// rights is the zero value for a name that leads to nothing.
type rights struct {
	mode     uint32
	uid, gid uint32
	// changed stands for access control lists, and for a mode that has changed and changed back.
	changed unix.Timespec
}

func (r *readOnly) beforeProgram() error {
	if err := r.followCovers(); err != nil {
		return err
	}
	return r.forgetAll()
}

func (r *readOnly) forgetAll() error {
	clear(r.rights)
	return r.forget()
}

func (r *readOnly) before(path string, call Call) error {
	if path == "" && call.Use == wall.UseRead {
		// A listing of the top leaves out the names that the overlay remembers as absent.
		return r.forgetAll()
	}
	seen, err := r.refresh(path)
	if err == nil && (call.Use != wall.UseLook || r.covers.has(path)) {
		err = r.screen(path, r.examine(path), call.Use)
	}
	if err == nil && call.Follow && seen.kind() == unix.S_IFLNK {
		return errLink
	}
	return err
}

func (r *readOnly) refresh(path string) (*entry, error) {
	sameRights := r.noteRights(path)
	seen, differs, err := r.look(path)
	if err != nil && sameRights {
		return nil, err
	}
	if sameRights && !differs {
		return seen, nil
	}
	clear(r.rights)
	r.noteRights(path)
	return r.lookAfresh(path)
}

// noteRights remembers those of each step of a path, and reports whether they are as before.
func (r *readOnly) noteRights(path string) (same bool) {
	if path == "" {
		return true
	}
	end := -1
	for name := range strings.SplitSeq(path, "/") {
		end += len(name) + 1
		var stat unix.Stat_t
		var now rights
		if unix.Fstatat(int(r.project), path[:end], &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
			now = rights{stat.Mode, stat.Uid, stat.Gid, stat.Ctim}
		}
		if before, known := r.rights[path[:end]]; known && before != now || !known && len(r.rights) >= maxRemembered {
			return false
		}
		r.rights[path[:end]] = now
		if now.mode&unix.S_IFMT != unix.S_IFDIR {
			break
		}
	}
	return true
}
