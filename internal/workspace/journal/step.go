package journal

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// side is one end of a step.
type side struct {
	*State
	is func(i int, now tree.Entry) bool
}

func (p *pass) sides(i int) (from, to side) {
	from, to = side{&p.Steps[i].Before, p.isBefore}, side{&p.Steps[i].After, p.isAfter}
	if p.back {
		return to, from
	}
	return from, to
}

// looksLike compares all but the content of files.
func (p *pass) looksLike(i int, now tree.Entry, want *State) (alike, settled bool) {
	step := &p.Steps[i]
	switch {
	case now.Kind != want.Kind:
		return false, true
	case now.Kind == tree.None:
		return step.Packed == nil || p.stillPacked(step), true
	case now.Kind == tree.Link:
		return now.Target == want.Target, true
	case now.Kind == tree.Dir:
		// The kernel may add or drop set-gid.
		return (now.Mode^want.Mode)&^unix.S_ISGID == 0 && (now.Mode == want.Mode || step.Before.Mode^step.After.Mode != unix.S_ISGID), true
	case step.Object:
		return true, true
	case step.IndexHash != 0:
		data, _ := p.Projects[step.Root].Read(step.Path, gitfile.MaxIndex)
		index, err := gitfile.ParseIndex(data, step.IndexHash)
		return err == nil && index.Sum() == want.Sum, true
	}
	alike = now.Size == want.Size && now.Mode == want.Mode
	return alike, !alike
}

func (p *pass) stillPacked(step *Step) bool {
	data, _ := p.Projects[step.Root].Read(step.Packed.File, gitfile.MaxIndex)
	refs, _ := gitfile.ParsePackedRefs(data, step.Packed.Hash)
	return refs[step.Packed.Ref] == step.Packed.ID
}

func (p *pass) isAfter(i int, now tree.Entry) bool {
	step := &p.Steps[i]
	if alike, settled := p.looksLike(i, now, &step.After); settled {
		return alike
	}
	sum, err := p.Projects[step.Root].Sum(step.Path)
	return err == nil && sum == step.After.Sum
}

func (p *pass) isBefore(i int, now tree.Entry) bool {
	step := &p.Steps[i]
	if alike, settled := p.looksLike(i, now, &step.Before); settled {
		return alike
	}
	untouched := now.Inode == step.Before.Inode && now.MTime == step.Before.MTime
	if untouched && now.CTime == step.Before.CTime {
		return true
	}
	// Saving a file, or another name of it, by a link moves its ctime.
	saved, _ := p.saved.Stat(strconv.Itoa(i))
	if saved.Kind == tree.None || saved.Inode == now.Inode && saved.CTime == now.CTime {
		return untouched
	}
	want, err1 := p.saved.Sum(strconv.Itoa(i))
	sum, err2 := p.Projects[step.Root].Sum(step.Path)
	return err1 == nil && err2 == nil && sum == want
}

// clear removes what a rename cannot replace.
func (p *pass) clear(i int) error {
	step, project := &p.Steps[i], p.Projects[p.Steps[i].Root]
	from, to := p.sides(i)
	if from.Kind == tree.None || to.Kind != tree.None && !step.reshapes() {
		return nil
	}
	return p.locked(i, func() error {
		now, err := project.Stat(step.Path)
		flags := 0
		switch {
		case err != nil:
			return err
		case now.Kind == tree.None, now.Kind == to.Kind:
			return nil
		case now.Kind == tree.Dir && from.Kind == tree.Dir:
			flags = unix.AT_REMOVEDIR
		case !from.is(i, now) || !p.isSaved(i):
			return errEdited
		}
		if err := p.BetweenWrites(); err != nil {
			return err
		}
		err = project.At(step.Path, func(dir int, name string) error { return unix.Unlinkat(dir, name, flags) })
		if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EBUSY) {
			return errEdited
		}
		return err
	})
}

// isSaved reports whether what the step destroys can be brought back.
func (p *pass) isSaved(i int) bool {
	return p.back || p.Steps[i].Before.Kind != tree.File || p.saved.Kind(strconv.Itoa(i)) != tree.None
}

// fill puts the wanted entry in place.
func (p *pass) fill(i int) error {
	step, project := &p.Steps[i], p.Projects[p.Steps[i].Root]
	from, to := p.sides(i)
	if to.Kind == tree.None {
		return nil
	}
	now, err := project.Stat(step.Path)
	switch {
	case err != nil:
		return err
	case to.is(i, now):
		return nil
	case project.Kind(subpath.Parent(step.Path)) != tree.Dir:
		return errEdited
	case to.Kind == tree.Dir:
		return p.fillFolder(i, now)
	case !p.replaceable(i, from, now):
		return errEdited
	}
	temp := p.temp(i)
	err = p.stage(i, temp)
	if err == nil {
		err = p.locked(i, func() error { return p.swapIn(i, temp) })
	}
	if err != nil {
		_ = project.Remove(temp)
	}
	return err
}

func (p *pass) replaceable(i int, from side, now tree.Entry) bool {
	if from.Kind == tree.Dir {
		return now.Kind == tree.None
	}
	return from.is(i, now) && p.isSaved(i)
}

func (p *pass) fillFolder(i int, now tree.Entry) error {
	step, project := &p.Steps[i], p.Projects[p.Steps[i].Root]
	from, to := p.sides(i)
	if from.Kind == tree.Dir && !from.is(i, now) || now.Kind != tree.Dir && now.Kind != tree.None {
		return errEdited
	}
	if err := p.BetweenWrites(); err != nil {
		return err
	}
	if now.Kind == tree.None {
		if err := project.At(step.Path, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o700) }); err != nil {
			return err
		}
		if err := p.BetweenWrites(); err != nil {
			return err
		}
	}
	if p.back && from.Kind != tree.Dir {
		// As far as the caller may.
		_ = project.With(step.Path, func(fd int) error {
			tree.SetXattrs(fd, to.Xattrs)
			if unix.Fchown(fd, int(to.UID), int(to.GID)) != nil {
				return unix.Fchown(fd, -1, int(to.GID))
			}
			return nil
		})
	}
	return project.Chmod(step.Path, to.Mode)
}

// temp is beside the step's path, so that one rename finishes the step.
func (p *pass) temp(i int) string {
	return subpath.Join(subpath.Parent(p.Steps[i].Path), ".glassroom-"+p.Token+"-"+strconv.Itoa(i))
}

func (p *pass) isTemp(path string) bool { return strings.Contains(path, ".glassroom-"+p.Token) }

func (p *pass) syncIfFew(f *os.File) error {
	if p.few() {
		return f.Sync()
	}
	return nil
}

// stage makes the wanted file or link under a temporary name.
func (p *pass) stage(i int, temp string) error {
	step, project := &p.Steps[i], p.Projects[p.Steps[i].Root]
	from, to := p.sides(i)
	if err := p.BetweenWrites(); err != nil {
		return err
	}
	prepare := func(f *os.File) error {
		tree.SetXattrs(int(f.Fd()), to.Xattrs)
		// After a power cut, a torn file would pass for the user's edit.
		if from.Kind == tree.File {
			return f.Sync()
		}
		return p.syncIfFew(f)
	}
	if p.back {
		name := strconv.Itoa(i)
		saved, _ := p.saved.Stat(name)
		if saved.Inode == to.Inode && saved.Mode == to.Mode && saved.MTime == to.MTime && project.Link(temp, p.saved, name) == nil {
			return nil
		}
		return project.Copy(temp, to.Entry, p.saved, name, prepare)
	}
	if step.Source == "" {
		return writeNew(project, temp, step.Content, to.Mode, from.State)
	}
	// Linking again keeps many names of one large file from filling the disk.
	id := inode{step.Root, to.Inode}
	if first, ok := p.written[id]; ok && project.Link(temp, project, first) == nil {
		return nil
	}
	return project.Copy(temp, to.Entry, p.Layers[step.Root], step.Source, prepare)
}

// writeNew makes a file. It gets the owner and attributes of the one that it is to replace, if any.
func writeNew(t *tree.Tree, path string, content []byte, mode uint32, replaces *State) error {
	f, err := t.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if replaces != nil && replaces.Kind == tree.File {
		if tree.SetXattrs(int(f.Fd()), replaces.Xattrs); f.Chown(int(replaces.UID), int(replaces.GID)) != nil {
			_ = f.Chown(-1, int(replaces.GID))
		}
	} else if folder, err := t.Stat(subpath.Parent(path)); err == nil && os.Geteuid() == 0 {
		// Root leaves a repository usable by its owner.
		_ = f.Chown(int(folder.UID), int(folder.GID))
	}
	_, err = f.Write(content)
	return errors.Join(err, unix.Fchmod(int(f.Fd()), mode), f.Sync())
}

func (p *pass) swapIn(i int, temp string) error {
	step, project := &p.Steps[i], p.Projects[p.Steps[i].Root]
	from, to := p.sides(i)
	if err := p.BetweenWrites(); err != nil {
		return err
	}
	// Copying takes time, so look once more.
	now, err := project.Stat(step.Path)
	if err != nil {
		return err
	}
	if !p.replaceable(i, from, now) {
		return errEdited
	}
	if err := rename(project, temp, step.Path, now.Kind != tree.None); errors.Is(err, unix.EEXIST) {
		return errEdited
	} else if err != nil {
		return err
	}
	if !p.back && to.Kind == tree.File && to.Links > 1 {
		p.written[inode{step.Root, to.Inode}] = step.Path
	}
	return nil
}

// rename renames within one folder.
func rename(t *tree.Tree, from, to string, replace bool) error {
	_, old := subpath.Split(from)
	return t.At(to, func(dir int, name string) error {
		if !replace {
			if err := unix.Renameat2(dir, old, dir, name, unix.RENAME_NOREPLACE); !errors.Is(err, unix.EINVAL) {
				return err
			}
			// The file system lacks the flag.
			if err := unix.Fstatat(dir, name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW); err == nil {
				return unix.EEXIST
			}
		}
		return unix.Renameat(dir, old, dir, name)
	})
}

// locked runs op under git's lock on the step's file. The lock contains the
// journal's token from its first moment, so that one left by a crash can be
// told from git's own.
func (p *pass) locked(i int, op func() error) error {
	step, project := &p.Steps[i], p.Projects[p.Steps[i].Root]
	if !step.Lock || project.Kind(subpath.Parent(step.Path)) != tree.Dir {
		return op()
	}
	temp, lock := p.temp(i)+"-lock", step.Path+".lock"
	err := writeNew(project, temp, []byte(p.Token), 0o600, nil)
	for wait := time.Millisecond; err == nil; wait *= 2 {
		if err = rename(project, temp, lock, false); !errors.Is(err, unix.EEXIST) {
			break
		}
		if err = nil; wait > time.Second {
			err = fmt.Errorf("git is using %s; try again when it is done, or remove that file if no git is running",
				subpath.Join(project.Path, lock))
		} else {
			time.Sleep(wait)
		}
	}
	if err != nil {
		_ = project.Remove(temp)
		return err
	}
	err = op()
	if unlock := project.Remove(lock); unlock != nil {
		return unlock
	}
	return err
}

// sweep removes the temporary files and locks that a crash left.
func (p *pass) sweep() error {
	for i, step := range p.Steps {
		project := p.Projects[step.Root]
		stale := []string{p.temp(i)}
		if step.Lock {
			stale = append(stale, p.temp(i)+"-lock")
			if token, _ := project.Read(step.Path+".lock", 64); string(token) == p.Token {
				stale = append(stale, step.Path+".lock")
			}
		}
		for _, path := range stale {
			if project.Kind(path) == tree.None {
				continue
			}
			if err := project.Remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}
