package journal

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Site is where a journal does its work.
type Site struct {
	// Projects and Layers have an element for each root. Undoing needs no layers.
	Projects, Layers []*tree.Tree
	// Wrote is told the paths that are now as a journal wants them, before the
	// journal counts as complete.
	Wrote func([]Place) error
	// BetweenWrites is called between any two writes. Its error stops the work.
	BetweenWrites func() error
}

// pass is one run through a journal, in either direction.
type pass struct {
	*Journal
	Site
	back    bool
	saved   *tree.Tree
	skipped map[int]bool
	broken  map[Place]bool   // groups with a skipped step
	written map[inode]string // new files that have more names to come
}

type inode struct {
	root   int
	number uint64
}

func (j *Journal) start(site Site, back bool) (*pass, error) {
	saved, err := tree.Open(j.dir)
	if err != nil {
		return nil, err
	}
	saved.Force = true
	return &pass{
		Journal: j, Site: site, back: back, saved: saved,
		skipped: map[int]bool{}, broken: map[Place]bool{}, written: map[inode]string{},
	}, nil
}

// Apply takes, or goes on taking, the journal's steps. It returns those that
// it left out because their paths had changed meanwhile.
func (j *Journal) Apply(site Site) (skipped []Step, err error) {
	p, err := j.start(site, false)
	if err != nil {
		return nil, err
	}
	defer p.saved.Close()
	if err := p.backUp(); err != nil {
		return nil, err
	}
	if err := p.run(); err != nil {
		return nil, err
	}
	for i, step := range j.Steps {
		if p.skipped[i] && !step.Minor {
			skipped = append(skipped, step)
		}
	}
	for group := range p.broken {
		paths, listed := j.Groups[group]
		if !listed {
			paths = []string{group.Path}
		}
		for _, path := range paths {
			j.Left = append(j.Left, Place{group.Root, path})
		}
	}
	if len(p.skipped) > 0 {
		// A step that was not taken must not be undone. It keeps its number.
		for i := range p.skipped {
			if step := &j.Steps[i]; !p.halfTaken(i) {
				*step = Step{Root: step.Root, Path: step.Path}
			}
		}
		if err := j.save(); err != nil {
			return nil, err
		}
	}
	return skipped, j.mark(Applied)
}

// halfTaken reports whether a skipped step may have been taken before a crash,
// in which case the old file is in the journal and nowhere else.
func (p *pass) halfTaken(i int) bool {
	return p.saved.Kind(strconv.Itoa(i)) != tree.None
}

// Undo reverses the journal from any status, and removes it. It leaves alone
// the paths that the user has edited, and the steps that keep accepts.
func (j *Journal) Undo(site Site, keep func(Step) bool) error {
	p, err := j.start(site, true)
	if err != nil {
		return err
	}
	defer p.saved.Close()
	if err := j.mark(Undoing); err != nil {
		return err
	}
	for i, step := range j.Steps {
		if keep(step) {
			p.skipped[i] = true
		}
	}
	if err := p.run(); err != nil {
		return err
	}
	return j.remove()
}

// Edited returns the steps that cannot be undone without losing a later edit.
// later is the paths of the journals that will be undone first. Refs are for the caller to judge.
func (j *Journal) Edited(site Site, later map[Place]bool) (edited []Step, err error) {
	p, err := j.start(site, true)
	if err != nil {
		return nil, err
	}
	defer p.saved.Close()
	made := maps.Clone(later)
	for _, step := range j.Steps {
		made[Place{step.Root, step.Path}] = true
	}
	for i, step := range j.Steps {
		if step.void() || step.Minor || step.Object || step.Ref || later[Place{step.Root, step.Path}] {
			continue
		}
		project := site.Projects[step.Root]
		now, err := project.Stat(step.Path)
		if err != nil {
			return nil, err
		}
		ok := p.isBefore(i, now) || p.isAfter(i, now) || j.Status != Applied && step.between(now)
		if ok && now.Kind == tree.Dir && step.Before.Kind != tree.Dir && step.Before.Kind != tree.None {
			// A file is to come back where the user may have filled a folder.
			ok = containsOnly(project, step.Path, func(path string) bool { return made[Place{step.Root, path}] || p.isTemp(path) })
		}
		if parent := subpath.Parent(step.Path); ok && step.Before.Kind != tree.None && !made[Place{step.Root, parent}] {
			ok = project.Kind(parent) == tree.Dir
		}
		if !ok {
			edited = append(edited, step)
		}
	}
	return edited, nil
}

func containsOnly(t *tree.Tree, dir string, ours func(string) bool) bool {
	names, err := t.List(dir)
	return err == nil && !slices.ContainsFunc(names, func(name string) bool {
		path := subpath.Join(dir, name)
		return !ours(path) || t.Kind(path) == tree.Dir && !containsOnly(t, path, ours)
	})
}

func (s *Step) void() bool { return s.Before.Kind == tree.None && s.After.Kind == tree.None }

// reshapes reports whether the step passes through a moment with nothing at its path.
func (s *Step) reshapes() bool { return (s.Before.Kind == tree.Dir) != (s.After.Kind == tree.Dir) }

// between reports whether now is a state that a crash can leave the step in.
func (s *Step) between(now tree.Entry) bool {
	return s.reshapes() && (now.Kind == tree.None || now.Kind == tree.Dir)
}

func (p *pass) run() error {
	if err := p.sweep(); err != nil {
		return err
	}
	for n := Files; n <= Indexes; n++ {
		phase := n
		if p.back {
			phase = Indexes - n
		}
		for i := range slices.Backward(p.Steps) {
			if err := p.take(i, phase, p.clear); err != nil {
				return err
			}
		}
		for i := range p.Steps {
			if err := p.take(i, phase, p.fill); err != nil {
				return err
			}
		}
		// What refs name must be on disk before they are.
		if err := p.flush(phase); err != nil {
			return err
		}
	}
	var wrote []Place
	for i, step := range p.Steps {
		if !p.skipped[i] && !step.void() {
			wrote = append(wrote, Place{step.Root, step.Path})
		}
	}
	if err := p.Wrote(wrote); err != nil {
		return err
	}
	return p.BetweenWrites()
}

// errEdited makes a step be skipped.
var errEdited = errors.New("the path has been changed meanwhile")

func (p *pass) take(i int, phase Phase, half func(int) error) error {
	step := &p.Steps[i]
	if step.Phase != phase || step.void() || p.skipped[i] {
		return nil
	}
	group := Place{step.Root, step.Group}
	err := errEdited
	if !p.broken[group] {
		err = half(i)
	}
	if !errors.Is(err, errEdited) {
		return err
	}
	p.skipped[i] = true
	// A new folder that the user has put things in just stays.
	if !step.Minor && (!p.back || step.After.Kind != tree.Dir) {
		p.broken[group] = true
	}
	return nil
}

// backUp saves every file that is about to be replaced or deleted.
func (p *pass) backUp() error {
	var copies []string
	for i, step := range p.Steps {
		name := strconv.Itoa(i)
		if step.Before.Kind != tree.File || p.saved.Kind(name) != tree.None {
			continue
		}
		project := p.Projects[step.Root]
		if now, err := project.Stat(step.Path); err != nil {
			return err
		} else if !p.isBefore(i, now) {
			continue
		}
		if err := p.BetweenWrites(); err != nil {
			return err
		}
		// A link keeps the very file, with all that a copy could not carry.
		if p.saved.Link(name, project, step.Path) == nil {
			continue
		}
		as := tree.Entry{Kind: tree.File, Mode: 0o600, UID: tree.Anyone, GID: tree.Anyone}
		if err := errors.Join(p.saved.Remove(name+".part"), p.saved.Copy(name+".part", as, project, step.Path, p.syncIfFew)); err != nil {
			return fmt.Errorf("save the old file: %w", err)
		}
		copies = append(copies, name)
	}
	// A copy gets its name only once it is on disk.
	if len(copies) > 0 && !p.few() {
		if err := p.saved.With("", unix.Syncfs); err != nil {
			return err
		}
	}
	for _, name := range copies {
		if err := p.saved.At(name, func(dir int, name string) error { return unix.Renameat(dir, name+".part", dir, name) }); err != nil {
			return err
		}
	}
	return p.saved.With("", unix.Fsync)
}

// few reports whether syncing files one by one beats syncing their file system.
func (p *pass) few() bool { return len(p.Steps) <= 64 }

func (p *pass) flush(phase Phase) error {
	folders := map[Place]bool{}
	for _, step := range p.Steps {
		if step.Phase == phase && !step.void() {
			folders[Place{step.Root, subpath.Parent(step.Path)}] = true
		}
	}
	synced := map[int]bool{}
	for folder := range folders {
		project := p.Projects[folder.Root]
		var err error
		if p.few() {
			err = project.With(folder.Path, unix.Fsync)
		} else if !synced[folder.Root] {
			synced[folder.Root], err = true, project.With("", unix.Syncfs)
		}
		// Some file systems cannot sync a folder, and this one may have gone.
		if errors.Is(err, unix.EIO) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			return err
		}
	}
	return nil
}
