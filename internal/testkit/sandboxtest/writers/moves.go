package writers

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

type side string

const (
	host   side = "host"
	inside side = "inside"
)

type step struct {
	side side
	op   fileop.Op
}

// move is a few steps that belong together.
type move struct {
	steps []step
	// overflow has inotify lose the steps' events. They are all the host's.
	overflow bool
}

func by(who side, ops ...fileop.Op) []step {
	var steps []step
	for _, op := range ops {
		steps = append(steps, step{who, op})
	}
	return steps
}

// Two names outside the shared folder, for files in it. The first is older than the run.
const (
	oldLink = "../old-link"
	newLink = "../new-link"
)

// firstFiles is what the folder holds when the run starts.
var firstFiles = []fileop.Op{
	{Kind: fileop.Write, Path: "a", Data: "first a\n"},
	{Kind: fileop.Mkdir, Path: "b"},
	{Kind: fileop.Write, Path: "b/a", Data: "first b/a\n", Repeat: 900},
	{Kind: fileop.Mkdir, Path: "b/b"},
	{Kind: fileop.Write, Path: "b/b/c", Data: "first b/b/c\n"},
	{Kind: fileop.Symlink, Path: "b/c", To: "a"},
	{Kind: fileop.Mkdir, Path: "c"},
	{Kind: fileop.Write, Path: "c/d", Data: "first c/d\n"},
	{Kind: fileop.Link, Path: "c/d", To: oldLink},
}

// dealer makes up moves. It draws on few names, so that the two sides keep meeting.
type dealer struct {
	*rand.Rand
	game   *game
	writes int
	last   string // the name that was chosen last
}

func pick[T any](d *dealer, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d *dealer) next() move {
	if d.game.scene.mayBeStale() {
		return move{steps: append(by(inside, d.change(inside)...), by(inside, d.look(inside))...)}
	}
	switch n := d.IntN(100); {
	case n < 3 && d.game.scene.Inotify == Overflowing:
		return move{steps: append(by(host, d.change(host)...), by(host, d.change(host)...)...), overflow: true}
	case n < 28:
		return move{steps: by(host, d.change(host)...)}
	case n < 32:
		return move{steps: d.quietWrite()}
	case n < 46:
		return move{steps: by(inside, d.change(inside)...)}
	case n < 50:
		return move{steps: by(host, d.look(host))}
	}
	return move{steps: by(inside, d.look(inside))}
}

func (d *dealer) letter() string { return pick(d, "a", "b", "c", "d") }

// name is mostly that of something which one side has, and for which wanted holds.
func (d *dealer) name(who side, wanted func(fs.FileInfo) bool) string {
	top := d.game.folders[who]
	var names []string
	d.game.scene.h.Must(filepath.WalkDir(top, func(place string, _ fs.DirEntry, err error) error {
		name, below := strings.CutPrefix(place, top+"/")
		if below && !strings.HasPrefix(name, "noise") && wanted(lstat(top, name)) {
			names = append(names, name)
		}
		return err
	}))
	switch n := d.IntN(10); {
	case n < 3 && d.last != "" && wanted(lstat(top, d.last)):
	case n < 9 && len(names) > 0:
		d.last = pick(d, names...)
	default:
		d.last = pick(d, d.letter(), d.letter()+"/"+d.letter())
	}
	return d.last
}

func anything(fs.FileInfo) bool { return true }

// place is a name in a folder, which may be taken.
func (d *dealer) place(who side) string {
	folder := d.name(who, isFolder)
	if d.IntN(3) == 0 || strings.Count(folder, "/") > 1 {
		folder = "."
	}
	d.last = path.Join(folder, d.letter())
	return d.last
}

// write is an order with content that no other has: mostly short, at times of many pages.
func (d *dealer) write(kind fileop.Kind, name string, n int) fileop.Op {
	d.writes++
	return fileop.Op{Kind: kind, Path: name, N: n, Data: fmt.Sprintf("<%d>", d.writes), Repeat: pick(d, 0, 0, 0, 1, 2, 5, 9, 1000, 30000)}
}

func (d *dealer) change(who side) []fileop.Op {
	one := func(op fileop.Op) []fileop.Op { return []fileop.Op{op} }
	file := func() string { return d.name(who, isRegular) }
	return pick(d,
		func() []fileop.Op { return one(d.write(fileop.Write, pick(d, file(), d.place(who)), 0)) },
		func() []fileop.Op { return one(d.write(fileop.Append, pick(d, file(), d.place(who)), 0)) },
		func() []fileop.Op { return one(d.write(fileop.WriteAt, file(), pick(d, 0, 3, 5000))) },
		func() []fileop.Op { return one(d.write(fileop.Rewrite, file(), 0)) },
		func() []fileop.Op { return one(d.write(fileop.Create, d.place(who), 0)) },
		func() []fileop.Op { return one(d.write(fileop.HoldAppend, file(), d.slot())) },
		func() []fileop.Op { return one(d.write(fileop.AppendHeld, "", d.slot())) },
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Truncate, Path: file(), N: pick(d, 0, 2, 4096, 9000)})
		},
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Chmod, Path: pick(d, file(), d.name(who, anything)), N: pick(d, 0o700, 0o750, 0o755)})
		},
		func() []fileop.Op { return one(fileop.Op{Kind: fileop.Mkdir, Path: d.place(who)}) },
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Symlink, Path: d.place(who), To: pick(d, d.letter(), "b/"+d.letter())})
		},
		func() []fileop.Op {
			return one(fileop.Op{Kind: pick(d, fileop.Unlink, fileop.Rmdir, fileop.RemoveTree), Path: d.name(who, anything)})
		},
		func() []fileop.Op { return one(fileop.Op{Kind: fileop.Link, Path: file(), To: d.place(who)}) },
		func() []fileop.Op { return one(fileop.Op{Kind: fileop.Rename, Path: file(), To: d.place(who)}) },
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Rename, Path: d.name(who, isFolder), To: d.place(who)})
		},
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Exchange, Path: d.name(who, anything), To: d.name(who, anything)})
		},
		func() []fileop.Op { // saving by rename
			op := d.write(fileop.Write, file(), 0)
			return Save(op.Path, op.Data, op.Repeat)
		},
		func() []fileop.Op { // new content with the old length and time
			date := fileop.Op{Kind: fileop.Backdate, Path: file(), N: 1000}
			return []fileop.Op{d.write(fileop.Rewrite, date.Path, 0), date}
		},
		func() []fileop.Op { // a folder in the place of anything
			name := d.name(who, anything)
			child := d.write(fileop.Write, name+"/"+d.letter(), 0)
			return []fileop.Op{{Kind: fileop.RemoveTree, Path: name}, {Kind: fileop.Mkdir, Path: name}, child}
		},
		func() []fileop.Op { // a file in the place of a folder
			name := d.name(who, isFolder)
			return []fileop.Op{{Kind: fileop.RemoveTree, Path: name}, d.write(fileop.Create, name, 0)}
		},
	)()
}

func (d *dealer) slot() int { return 1 + d.IntN(3) }

func (d *dealer) look(who side) fileop.Op {
	kind := pick(d, fileop.Stat, fileop.Lstat, fileop.Lstat, fileop.Read, fileop.Read, fileop.Read, fileop.ReadMap, fileop.Readlink,
		fileop.List, fileop.List, fileop.Hold, fileop.ReadHeld, fileop.ReadHeld, fileop.StatHeld, fileop.Tree)
	switch kind {
	case fileop.Tree:
		return fileop.Op{Kind: kind, Path: "."}
	case fileop.List:
		return fileop.Op{Kind: kind, Path: pick(d, ".", path.Dir(d.name(who, anything)), d.name(who, isFolder))}
	case fileop.Hold:
		return fileop.Op{Kind: kind, Path: d.name(who, isRegular), N: d.slot()}
	case fileop.ReadHeld, fileop.StatHeld:
		return fileop.Op{Kind: kind, N: d.slot()}
	}
	return fileop.Op{Kind: kind, Path: d.name(who, anything)}
}

// quietWrite is a write of the host's that inotify does not report. After one through an open mapping or a
// new link, only an open is promised to be fresh. So those end with a change that is reported.
func (d *dealer) quietWrite() []step {
	name := d.name(host, isRegular)
	read := step{inside, fileop.Op{Kind: pick(d, fileop.Read, fileop.ReadMap), Path: name}}
	onHost := func(op fileop.Op) step { return step{host, op} }
	reported := onHost(fileop.Op{Kind: fileop.Backdate, Path: name, N: 2000})
	switch n := d.IntN(3); {
	case n == 0 || !isRegular(lstat(d.game.folders[host], name)):
		return by(host, d.write(pick(d, fileop.Append, fileop.Rewrite), oldLink, 0))
	case n == 1:
		return []step{
			read, onHost(fileop.Op{Kind: fileop.Link, Path: name, To: newLink}),
			onHost(d.write(pick(d, fileop.Append, fileop.Rewrite), newLink, 0)), read,
			onHost(fileop.Op{Kind: fileop.Unlink, Path: newLink}), reported,
		}
	}
	// The second write finds its pages dirty, and so does not even change the file's times.
	return []step{
		read, onHost(fileop.Op{Kind: fileop.Map, Path: name}),
		onHost(d.write(fileop.WriteMap, "", 0)), read, onHost(d.write(fileop.WriteMap, "", 0)), read,
		onHost(fileop.Op{Kind: fileop.Unmap}), reported,
	}
}
