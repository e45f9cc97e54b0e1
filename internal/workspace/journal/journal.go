// Package journal changes a project so that the change can be finished or
// reversed from any point, even after a crash. It runs on the host.
//
// A journal lists, for each path, the state before and after. It does not
// record progress: the state that a path is in says whether its step is done,
// and a path in neither state has been edited by the user and is left alone.
//
// On disk a journal is a folder. It contains the old files under their step's
// number, and the list of steps in a file whose name is the journal's Status.
package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Status is how far a journal has come.
type Status string

// The statuses of a journal. One that has been undone is removed.
const (
	Applying Status = "applying"
	Applied  Status = "applied"
	Undoing  Status = "undoing"
)

// Phase orders steps, so that git never sees a name before what it names.
type Phase int

// The phases, in the order of applying.
const (
	Files Phase = iota
	PackIndexes
	PackedRefs
	Refs
	Indexes
)

// State is what stands at a path.
type State struct {
	tree.Entry
	Xattrs []tree.Xattr
	// Sum stands for the content of a file. For the old file it is empty,
	// unless the file is an index.
	Sum string
}

// Step changes one path.
type Step struct {
	Root          int
	Path          string
	Phase         Phase
	Before, After State
	// The new file is Source in the root's layer, or else Content.
	Source  string
	Content []byte
	// Once a step is skipped, so are the later ones of its Group.
	Group string

	// Object marks a file named after its content: any file of that name will do.
	Object bool
	// Minor marks a file whose later edits are kept without complaint.
	Minor bool
	// Lock has the step take git's lock on the file.
	Lock bool
	// IndexHash is set for a git index, which is compared by what it stages.
	IndexHash gitfile.Hash
	// Ref marks a file that stores refs. What it does to them is in Record.Refs.
	Ref bool
	// Packed is set when a ref that had no file of its own gets one.
	Packed *Packed
}

// Packed is the value, perhaps none, that a ref had in packed-refs.
type Packed struct {
	File, Ref, ID string
	Hash          gitfile.Hash
}

// Place is a path in a root.
type Place struct {
	Root int
	Path string
}

// Record is what a journal stores.
type Record struct {
	Steps []Step
	// Left is the changes that remain unapplied after this journal.
	Left []Place
	// Groups is the changes that join Left if a step of the group is skipped.
	// A group that is not listed is the path of its one change.
	Groups  map[Place][]string
	Started int64 // Unix nanoseconds
	Token   string

	// These came with version 2.

	// Refs is the moves of each group that is a repository. Git may store them in other files later.
	Refs map[Place][]RefMove
	// Aside is where the sandbox's version went, for each change whose conflict markers can show.
	Aside map[Place]string
	// Bases is what some changes count as starting from after this journal.
	Bases map[Place]Base
	// Diverted is the checkouts that were left alone, with changes that wait for the user.
	Diverted []Diversion
	// OnlyConflicts says that no change was applied.
	OnlyConflicts bool

	// The rest came with version 3.

	// Checkpoint is the one that was applied, if the run was live. The layer goes on changing, so it is
	// settled afterwards, as Settled and SettledGit say, and later reviews do not go by Left.
	Checkpoint int
	Settled    map[Place]Settling
	SettledGit []SettledGit
}

// Settling is what becomes of a path of a live run's layer once it is applied.
type Settling int

// The settlings.
const (
	// Copied leaves it as it is. The project has a copy.
	Copied Settling = iota + 1
	// Restarted makes what was applied the base of later changes.
	Restarted
	// Followed also lets it leave the layer, so that the sandbox sees the project's.
	Followed
)

// SettledGit is a repository whose refs and index have been applied.
type SettledGit struct {
	// Marker stands for it in Left.
	Marker Place
	// Dirs is its git folder, then those of its linked worktrees.
	Dirs   []string
	Follow bool
}

// RefMove is one ref before and after. An empty value is none.
type RefMove struct {
	Name          string
	Before, After RefState
	// CheckedOut says that the ref is the branch of a worktree afterwards.
	CheckedOut bool
}

// RefState is the value of a ref. That of the stash has its list too.
type RefState struct {
	Value   string
	Stashes []gitfile.LogEntry
}

// Base is a file or link by its st_mode and content. The zero value is nothing.
type Base struct {
	Mode    uint32
	Content []byte
}

// Diversion is a checkout whose commits went to a branch that the user has yet to merge.
type Diversion struct {
	GitDir   Place
	Worktree string
	// Tip is the commit that has the run's work, and On the ref that got it.
	Tip, On string
	// Branch is the one that the work is meant for, and From is where that was.
	Branch, From string
}

// Journal is a stored Record.
type Journal struct {
	Record
	Status Status
	dir    string
}

var format = Format{Name: "journal", Version: 3}

// Begin stores a new journal in the folder dir, after those that are there.
func Begin(dir string, record Record) (*Journal, error) {
	numbers, err := numbered(dir)
	if err != nil {
		return nil, err
	}
	record.Token = strings.ToLower(rand.Text()[:10])
	// A folder sorts before what is in it.
	slices.SortStableFunc(record.Steps, func(a, b Step) int { return strings.Compare(a.Path, b.Path) })
	j := &Journal{Record: record, Status: Applying, dir: filepath.Join(dir, strconv.Itoa(slices.Max(append(numbers, 0))+1))}
	if err = os.MkdirAll(j.dir, 0o700); err == nil {
		err = errors.Join(j.save(), atomicfile.Sync(dir), atomicfile.Sync(filepath.Dir(dir)))
	}
	if err != nil {
		_ = store.RemoveTree(j.dir)
		return nil, fmt.Errorf("write the journal: %w", err)
	}
	return j, nil
}

func (j *Journal) save() error {
	return WriteFile(filepath.Join(j.dir, string(j.Status)), format, &j.Record)
}

func numbered(dir string) (numbers []int, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// Load reads the journals in the folder dir, oldest first. Only the last can
// be in a status other than Applied.
func Load(dir string) (journals []*Journal, err error) {
	numbers, err := numbered(dir)
	for _, n := range numbers {
		// A folder with no list of steps never touched the project, or has
		// been undone.
		for _, status := range []Status{Applying, Applied, Undoing} {
			j := &Journal{Status: status, dir: filepath.Join(dir, strconv.Itoa(n))}
			if err := ReadFile(filepath.Join(j.dir, string(status)), format, &j.Record); err == nil {
				journals = append(journals, j)
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
	}
	return journals, err
}

// mark changes the status by a rename, which a full disk still allows.
func (j *Journal) mark(status Status) error {
	if err := os.Rename(filepath.Join(j.dir, string(j.Status)), filepath.Join(j.dir, string(status))); err != nil {
		return err
	}
	j.Status = status
	return atomicfile.Sync(j.dir)
}

func (j *Journal) remove() error {
	if err := os.Remove(filepath.Join(j.dir, string(j.Status))); err != nil {
		return err
	}
	return store.RemoveTree(j.dir)
}
