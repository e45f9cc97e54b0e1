package judge

import (
	"bytes"
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// Treatment is what a sandbox gets of a file.
type Treatment uint8

const (
	// Plain is the file itself.
	Plain Treatment = iota
	// Harmless is a file that could contain a credential, and now has none that is not committed. Whoever
	// is given the file itself would see one that the host writes into it later.
	Harmless
	// Redacted is settings with placeholders for their secrets.
	Redacted
	// Replaced is other content: what git has committed, or what the policy makes up.
	Replaced
	// Hidden is nothing.
	Hidden
)

// Verdict is the treatment of one version of a file.
type Verdict struct {
	Treatment Treatment
	// Content is what the sandbox reads, unless the treatment is Plain or Hidden.
	Content []byte
	// Settings is set for Redacted.
	Settings *credential.Redacted
	// Writable marks a log. Git must be able to add to it or delete it, and its secrets are no loss.
	Writable bool
}

// Differs reports whether the sandbox reads something else than the file has.
func (v Verdict) Differs() bool { return v.Treatment == Redacted || v.Treatment == Replaced }

// Withholds reports whether the file has anything that the sandbox may not read.
func (v Verdict) Withholds() bool { return v.Treatment >= Redacted }

// MaxCommitted is the size of the largest file with the name of a credential that is served because git tracks it.
const MaxCommitted = 16 << 20

// maxRemembered bounds the files, and maxKept the size of each, that are remembered so as not to be read again.
const (
	maxRemembered = 1 << 16
	maxKept       = 64 << 10
)

type remembered struct {
	Verdict
	of    rawfs.Stamp
	class hide.Class
	// head is the repository as it was when it was asked, or nil if it was not.
	head *repository
}

// File is a file that the caller has found.
type File struct {
	Path string
	Stat *unix.Statx_t
	// Open returns a new descriptor that reads it.
	Open func() (int, error)
}

// At examines what is at a path now. What is not there is Plain.
func (j *Judge) At(path string) Verdict {
	st, err := j.stat(path)
	if err != nil {
		return Verdict{}
	}
	return j.Examine(File{path, &st, func() (int, error) {
		return j.open(path, unix.O_RDONLY|unix.O_NONBLOCK)
	}}, j.Class(path, rawfs.Kind(&st)))
}

// In is At for a name in a folder that the caller has open, which spares a search of many files most of its time.
func (j *Judge) In(folder int, path string, class hide.Class) Verdict {
	name := path[strings.LastIndexByte(path, '/')+1:]
	var st unix.Statx_t
	if unix.Statx(folder, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS, &st) != nil {
		return Verdict{}
	}
	open := func() (int, error) {
		return unix.Openat(folder, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	}
	return j.Examine(File{path, &st, open}, class)
}

// Examine decides on a file of a given Class.
func (j *Judge) Examine(f File, class hide.Class) Verdict {
	switch {
	case class == hide.Always:
		return Verdict{Treatment: Hidden}
	case class == hide.Ordinary, class == hide.Unknown && j.isHarmless(f):
		return Verdict{}
	}
	if content, madeUp := j.rules.MadeUp[f.Path]; madeUp {
		return Verdict{Treatment: Replaced, Content: content}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if r := j.verdicts[f.Path]; r != nil && r.of == rawfs.StampOf(f.Stat) && r.class == class && (r.head == nil || r.head.isCurrent()) {
		return r.Verdict
	}
	r := &remembered{of: rawfs.StampOf(f.Stat), class: class}
	r.Verdict = j.decide(f, r)
	if len(j.verdicts) >= maxRemembered/64 {
		clear(j.verdicts)
	}
	if delete(j.verdicts, f.Path); isSettled(f.Stat) && len(r.Content) <= maxKept {
		j.verdicts[f.Path] = r
	}
	return r.Verdict
}

// isSettled reports whether another write would change a file's times.
func isSettled(st *unix.Statx_t) bool {
	age := time.Since(time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec)))
	return age > 2*time.Second || age > 50*time.Millisecond && st.Ctime.Nsec != 0
}

// isHarmless is all that most files cost.
func (j *Judge) isHarmless(f File) bool {
	if f.Stat.Size < credential.MinExamined || f.Stat.Size > credential.MaxExamined {
		return true
	}
	j.mu.Lock()
	known := j.harmless[rawfs.IDOf(f.Stat)] == rawfs.StampOf(f.Stat)
	j.mu.Unlock()
	if known {
		return true
	}
	room := buffers.Get().(*[credential.MaxExamined]byte) //nolint:forcetypeassert // all that the pool makes
	defer buffers.Put(room)
	fd, err := f.Open()
	if err != nil {
		return isClosed(err)
	}
	size, err := unix.Pread(fd, room[:], 0)
	unix.Close(fd)
	if err != nil || credential.ByContent(room[:size]) != hide.Ordinary {
		return false
	}
	if isSettled(f.Stat) {
		j.mu.Lock()
		defer j.mu.Unlock()
		if len(j.harmless) >= maxRemembered {
			clear(j.harmless)
		}
		j.harmless[rawfs.IDOf(f.Stat)] = rawfs.StampOf(f.Stat)
	}
	return true
}

// isClosed reports whether an open failed as the sandbox's own would.
func isClosed(err error) bool {
	return errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP)
}

func (j *Judge) decide(f File, r *remembered) Verdict {
	hidden := Verdict{Treatment: Hidden}
	if rawfs.Kind(f.Stat) == unix.S_IFLNK {
		target, err := j.readLink(f.Path)
		if committed, ok := j.committed(f.Path, r); ok && err == nil && string(committed) == target {
			return Verdict{}
		}
		return hidden
	}
	class := r.class
	if class == hide.Reflog {
		return ofReflog(f)
	}
	if class == hide.Settings && f.Stat.Size > credential.MaxSettings {
		if f.Stat.Mode&0o100 != 0 {
			return Verdict{} // a program that is named like settings
		}
		class = hide.Secret
	}
	isPEM := strings.HasSuffix(f.Path, ".pem")
	var data []byte
	if class != hide.Secret || isPEM && f.Stat.Size <= credential.MaxSettings {
		var err error
		if data, err = readAll(f.Open, credential.MaxSettings); err != nil {
			return hidden
		}
	}
	if class == hide.Unknown {
		class = credential.ByContent(data)
	}
	switch {
	case class == hide.Ordinary, isPEM && credential.IsPublic(data):
		return Verdict{Treatment: Harmless, Content: data}
	case class == hide.Settings && bytes.IndexByte(data, 0) < 0:
		if verdict, ok := j.redact(f.Path, data, r); ok {
			return verdict
		}
	case class == hide.Settings && f.Stat.Mode&0o100 != 0:
		return Verdict{}
	}
	committed, ok := j.committed(f.Path, r)
	if !ok {
		return hidden
	}
	if data, err := readAll(f.Open, MaxCommitted); err == nil && isCheckoutOf(data, committed) {
		return Verdict{Treatment: Harmless, Content: data}
	}
	return Verdict{Treatment: Replaced, Content: committed}
}

func ofReflog(f File) Verdict {
	const longest = 256 << 20
	log, err := readAll(f.Open, longest)
	if err != nil && !isClosed(err) {
		return Verdict{Treatment: Hidden}
	}
	if masked := credential.MaskLog(log); masked != nil {
		return Verdict{Treatment: Replaced, Content: masked, Writable: true}
	}
	return Verdict{}
}

func (j *Judge) redact(path string, data []byte, r *remembered) (_ Verdict, ok bool) {
	// A project may move between a run and its review.
	name := path
	if rest, ok := below(path, j.rules.Workspace); ok {
		name = rest
	}
	settings, ok := credential.Redact(name, data, nil)
	if len(settings.Logins) > 0 && !strings.Contains(path, "/.git/") {
		if committed, tracked := j.committed(path, r); tracked {
			settings, ok = credential.Redact(name, data, committed)
		}
	}
	if len(settings.Logins) == 0 {
		return Verdict{Treatment: Harmless, Content: data}, ok
	}
	return Verdict{Treatment: Redacted, Content: settings.Text, Settings: &settings}, ok
}
