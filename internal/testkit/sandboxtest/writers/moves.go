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

// firstFiles is what the folder contains when the run starts.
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

// generator makes up moves. It draws on few names, so that the two sides keep meeting.
type generator struct {
	*rand.Rand
	comparison *comparison
	writes     int
	last       string // the name that was chosen last
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) next() move {
	if g.comparison.share.mayBeStale() {
		return move{steps: append(by(inside, g.change(inside)...), by(inside, g.look(inside))...)}
	}
	switch n := g.IntN(100); {
	case n < 3 && g.comparison.share.Inotify == Overflowing:
		return move{steps: append(by(host, g.change(host)...), by(host, g.change(host)...)...), overflow: true}
	case n < 28:
		return move{steps: by(host, g.change(host)...)}
	case n < 32:
		return move{steps: g.quietWrite()}
	case n < 46:
		return move{steps: by(inside, g.change(inside)...)}
	case n < 50:
		return move{steps: by(host, g.look(host))}
	}
	return move{steps: by(inside, g.look(inside))}
}

func (g *generator) letter() string { return pick(g, "a", "b", "c", "d") }

// name is mostly that of something which one side has, and that wanted accepts.
func (g *generator) name(who side, wanted func(fs.FileInfo) bool) string {
	top := g.comparison.folders[who]
	var names []string
	g.comparison.share.h.Must(filepath.WalkDir(top, func(place string, _ fs.DirEntry, err error) error {
		name, below := strings.CutPrefix(place, top+"/")
		if below && !strings.HasPrefix(name, "noise") && wanted(lstat(top, name)) {
			names = append(names, name)
		}
		return err
	}))
	switch n := g.IntN(10); {
	case n < 3 && g.last != "" && wanted(lstat(top, g.last)):
	case n < 9 && len(names) > 0:
		g.last = pick(g, names...)
	default:
		g.last = pick(g, g.letter(), g.letter()+"/"+g.letter())
	}
	return g.last
}

func anything(fs.FileInfo) bool { return true }

// place is a name in a folder, which may be taken.
func (g *generator) place(who side) string {
	folder := g.name(who, isFolder)
	if g.IntN(3) == 0 || strings.Count(folder, "/") > 1 {
		folder = "."
	}
	g.last = path.Join(folder, g.letter())
	return g.last
}

// write is an op with content that no other has: mostly short, at times of many pages.
func (g *generator) write(kind fileop.Kind, name string, n int) fileop.Op {
	g.writes++
	return fileop.Op{Kind: kind, Path: name, N: n, Data: fmt.Sprintf("<%d>", g.writes), Repeat: pick(g, 0, 0, 0, 1, 2, 5, 9, 1000, 30000)}
}

func (g *generator) change(who side) []fileop.Op {
	one := func(op fileop.Op) []fileop.Op { return []fileop.Op{op} }
	file := func() string { return g.name(who, isRegular) }
	return pick(g,
		func() []fileop.Op { return one(g.write(fileop.Write, pick(g, file(), g.place(who)), 0)) },
		func() []fileop.Op { return one(g.write(fileop.Append, pick(g, file(), g.place(who)), 0)) },
		func() []fileop.Op { return one(g.write(fileop.WriteAt, file(), pick(g, 0, 3, 5000))) },
		func() []fileop.Op { return one(g.write(fileop.Rewrite, file(), 0)) },
		func() []fileop.Op { return one(g.write(fileop.Create, g.place(who), 0)) },
		func() []fileop.Op { return one(g.write(fileop.OpenAppend, file(), g.slot())) },
		func() []fileop.Op { return one(g.write(fileop.AppendOpen, "", g.slot())) },
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Truncate, Path: file(), N: pick(g, 0, 2, 4096, 9000)})
		},
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Chmod, Path: pick(g, file(), g.name(who, anything)), N: pick(g, 0o700, 0o750, 0o755)})
		},
		func() []fileop.Op { return one(fileop.Op{Kind: fileop.Mkdir, Path: g.place(who)}) },
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Symlink, Path: g.place(who), To: pick(g, g.letter(), "b/"+g.letter())})
		},
		func() []fileop.Op {
			return one(fileop.Op{Kind: pick(g, fileop.Unlink, fileop.Rmdir, fileop.RemoveTree), Path: g.name(who, anything)})
		},
		func() []fileop.Op { return one(fileop.Op{Kind: fileop.Link, Path: file(), To: g.place(who)}) },
		func() []fileop.Op { return one(fileop.Op{Kind: fileop.Rename, Path: file(), To: g.place(who)}) },
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Rename, Path: g.name(who, isFolder), To: g.place(who)})
		},
		func() []fileop.Op {
			return one(fileop.Op{Kind: fileop.Exchange, Path: g.name(who, anything), To: g.name(who, anything)})
		},
		func() []fileop.Op { // saving by rename
			op := g.write(fileop.Write, file(), 0)
			return Save(op.Path, op.Data, op.Repeat)
		},
		func() []fileop.Op { // new content with the old length and time
			date := fileop.Op{Kind: fileop.Backdate, Path: file(), N: 1000}
			return []fileop.Op{g.write(fileop.Rewrite, date.Path, 0), date}
		},
		func() []fileop.Op { // a folder in the place of anything
			name := g.name(who, anything)
			child := g.write(fileop.Write, name+"/"+g.letter(), 0)
			return []fileop.Op{{Kind: fileop.RemoveTree, Path: name}, {Kind: fileop.Mkdir, Path: name}, child}
		},
		func() []fileop.Op { // a file in the place of a folder
			name := g.name(who, isFolder)
			return []fileop.Op{{Kind: fileop.RemoveTree, Path: name}, g.write(fileop.Create, name, 0)}
		},
	)()
}

func (g *generator) slot() int { return 1 + g.IntN(3) }

func (g *generator) look(who side) fileop.Op {
	kind := pick(g, fileop.Stat, fileop.Lstat, fileop.Lstat, fileop.Read, fileop.Read, fileop.Read, fileop.ReadMap, fileop.Readlink,
		fileop.List, fileop.List, fileop.Open, fileop.ReadOpen, fileop.ReadOpen, fileop.StatOpen, fileop.Tree)
	switch kind {
	case fileop.Tree:
		return fileop.Op{Kind: kind, Path: "."}
	case fileop.List:
		return fileop.Op{Kind: kind, Path: pick(g, ".", path.Dir(g.name(who, anything)), g.name(who, isFolder))}
	case fileop.Open:
		return fileop.Op{Kind: kind, Path: g.name(who, isRegular), N: g.slot()}
	case fileop.ReadOpen, fileop.StatOpen:
		return fileop.Op{Kind: kind, N: g.slot()}
	}
	return fileop.Op{Kind: kind, Path: g.name(who, anything)}
}

// quietWrite is a write of the host's that inotify does not report. After one through an open mapping or a
// new link, only an open is promised to be fresh. So those end with a change that is reported.
func (g *generator) quietWrite() []step {
	name := g.name(host, isRegular)
	read := step{inside, fileop.Op{Kind: pick(g, fileop.Read, fileop.ReadMap), Path: name}}
	onHost := func(op fileop.Op) step { return step{host, op} }
	reported := onHost(fileop.Op{Kind: fileop.Backdate, Path: name, N: 2000})
	switch n := g.IntN(3); {
	case n == 0 || !isRegular(lstat(g.comparison.folders[host], name)):
		return by(host, g.write(pick(g, fileop.Append, fileop.Rewrite), oldLink, 0))
	case n == 1:
		return []step{
			read, onHost(fileop.Op{Kind: fileop.Link, Path: name, To: newLink}),
			onHost(g.write(pick(g, fileop.Append, fileop.Rewrite), newLink, 0)), read,
			onHost(fileop.Op{Kind: fileop.Unlink, Path: newLink}), reported,
		}
	}
	// The second write finds its pages dirty, and so does not even change the file's times.
	return []step{
		read, onHost(fileop.Op{Kind: fileop.Map, Path: name}),
		onHost(g.write(fileop.WriteMap, "", 0)), read, onHost(g.write(fileop.WriteMap, "", 0)), read,
		onHost(fileop.Op{Kind: fileop.Unmap}), reported,
	}
}
