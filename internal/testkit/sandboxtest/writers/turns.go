package writers

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

const (
	// SeedVariable is any text. With a test's name, it decides the test's moves.
	SeedVariable = "GLASSROOM_TEST_SEED"
	// ShrinkVariable, if set, has a failed test search for fewer moves that fail too.
	ShrinkVariable = "GLASSROOM_TEST_SHRINK"
)

// game is a scene, and plain folders in which the same calls are made.
type game struct {
	scene   *Scene
	folders map[side]string // what each side should see
	models  map[side]*Worker
	review  *reviewModel // nil in other modes
	log     []string
}

// TakeTurns has the host and a sandbox make random file calls, each after the last has
// returned, and demands the results that the same calls have in a plain folder.
func TakeTurns(h *sandboxtest.Host, setup Setup, count int) {
	h.T.Helper()
	seed, hash := os.Getenv(SeedVariable), fnv.New64a()
	hash.Write([]byte(seed + h.T.Name()))
	g := newGame(h, setup)
	d := &dealer{Rand: rand.New(rand.NewPCG(hash.Sum64(), 0)), game: g}
	defer func() {
		if h.T.Failed() {
			h.T.Logf("with %s=%q, the steps were:\n%s", SeedVariable, seed, strings.Join(g.log, "\n"))
		}
	}()
	tree := fileop.Op{Kind: fileop.Tree, Path: "."}
	var moves []move
	for i := range count + 1 {
		next := move{steps: []step{{inside, tree}, {host, tree}}}
		if i < count {
			next = d.next()
		}
		moves = append(moves, next)
		err := g.play(next)
		if err == nil {
			continue
		}
		if os.Getenv(ShrinkVariable) != "" && setup.Remote == nil {
			err = g.shrink(moves, err)
		}
		h.T.Fatal(err)
	}
	g.scene.Inside.Stop()
	// A run's end must not write anything back.
	h.Must(g.play(move{steps: by(host, tree)}))
}

func newGame(h *sandboxtest.Host, setup Setup) *game {
	project, view := h.Dir+"/model/project", h.Dir+"/model/view"
	h.Must(os.MkdirAll(project, 0o755))
	g := &game{scene: Start(h, setup, firstFiles...), folders: map[side]string{host: project, inside: project}, models: map[side]*Worker{}}
	if setup.Mode == Review {
		h.Must(os.Mkdir(view, 0o755))
		g.folders[inside] = view
	}
	for who, folder := range g.folders {
		cmd := h.Command(Program(h.T))
		cmd.Dir, cmd.SysProcAttr = folder, nil // as this process's user, who changes the folders too
		g.models[who] = StartWorker(h, "the model", cmd)
	}
	g.models[host].Must(slices.Concat(noise, firstFiles)...)
	if setup.Mode == Review {
		g.review = &reviewModel{
			h: h, project: project, view: view, worker: g.models[inside],
			claims: map[string]claim{}, held: map[int]heldFile{}, release: g.release,
		}
		g.review.follow(".")
	}
	return g
}

func (g *game) release(slot int) {
	op := fileop.Op{Kind: fileop.Release, N: slot}
	g.models[inside].Must(op)
	g.scene.Inside.Must(op)
	g.log = append(g.log, fmt.Sprintf("%-6s %s", inside, op))
}

// play returns the first difference from the model.
func (g *game) play(m move) error {
	if m.overflow {
		g.log = append(g.log, "inotify overflows")
		defer g.scene.Overflow()()
	}
	for _, s := range m.steps {
		if g.isLeftOut(s) {
			continue
		}
		g.releaseBefore(s)
		// The view's files have a second name, in the project.
		s.op.Links = g.review == nil
		worker := map[side]*Worker{host: g.scene.Host, inside: g.scene.Inside}[s.side]
		g.log = append(g.log, fmt.Sprintf("%-6s %s", s.side, s.op))
		got := worker.Do(s.op)
		if got.Errno != 0 {
			g.log[len(g.log)-1] += ": " + got.String()
		}
		if want := g.expect(s, got); got != want {
			return fmt.Errorf("%s: %s\n got: %s\nwant: %s", s.side, s.op, difference(got, want), difference(want, got))
		}
	}
	return nil
}

// releaseBefore closes a container's open files before the host changes names or modes in
// a read-only folder. The kernel's overlay cannot forget a name that is in use.
func (g *game) releaseBefore(s step) {
	renames := []fileop.Kind{fileop.Rmdir, fileop.Unlink, fileop.RemoveTree, fileop.Rename, fileop.Exchange, fileop.Chmod}
	readOnly := g.scene.Mode == ReadOnly || g.scene.Mode == ReadShare
	if g.scene.h.Kind == "container" && readOnly && s.side == host && slices.Contains(renames, s.op.Kind) {
		for slot := 1; slot <= 3; slot++ {
			op := fileop.Op{Kind: fileop.Release, N: slot} // it may be empty
			g.models[inside].Do(op)
			g.scene.Inside.Do(op)
		}
	}
}

// isLeftOut reports a step whose outcome is not promised.
func (g *game) isLeftOut(s step) bool {
	if g.review == nil {
		return false
	}
	if s.side == host && g.review.uprootsHollow(s.op) {
		return true
	}
	folderAt := func(name string, follow bool) bool {
		top := g.folders[s.side]
		return isFolder(lstat(top, resolve(top, name, follow)))
	}
	switch s.op.Kind {
	case fileop.Chmod, fileop.Backdate:
		// A folder that both sides have changed may show the attributes of either.
		return folderAt(s.op.Path, true)
	case fileop.Rename, fileop.Exchange:
		// The kernel's overlay cannot rename a folder of the project.
		overlayRefuses := g.scene.mayBeStale() && (folderAt(s.op.Path, false) || folderAt(s.op.To, false))
		return s.side == inside && (overlayRefuses || g.review.isUndefined(s.op))
	}
	return false
}

// expect makes a step in the model.
func (g *game) expect(s step, got fileop.Result) fileop.Result {
	switch {
	case s.side == host:
		want := g.models[host].Do(s.op)
		if g.review != nil {
			g.review.follow(".")
		}
		return want
	case g.review != nil:
		return g.review.do(s.op)
	case g.scene.Mode.WritesThrough() || !slices.Contains(changes, s.op.Kind):
		return g.models[inside].Do(s.op)
	}
	return g.expectRefusal(s.op, got)
}

var changes = []fileop.Kind{
	fileop.Write, fileop.WriteAt, fileop.Rewrite, fileop.Append, fileop.Truncate, fileop.Create, fileop.Chmod, fileop.Backdate,
	fileop.Mkdir, fileop.Rmdir, fileop.Unlink, fileop.RemoveTree, fileop.Rename, fileop.Exchange, fileop.Link, fileop.Symlink,
	fileop.HoldAppend,
}

// expectRefusal is for a change to a read-only folder. One that is wrong in a second way may fail for either reason.
func (g *game) expectRefusal(op fileop.Op, got fileop.Result) fileop.Result {
	if op.Kind == fileop.HoldAppend {
		g.models[inside].Do(fileop.Op{Kind: fileop.Release, N: op.N})
	}
	found := g.models[inside].Do(fileop.Op{Kind: fileop.Lstat, Path: op.Path})
	if op.Kind == fileop.RemoveTree && found.Errno == syscall.ENOENT && got.Errno == 0 {
		return got
	}
	makesName := slices.Contains([]fileop.Kind{fileop.Create, fileop.Mkdir, fileop.Symlink}, op.Kind)
	isSound := strings.HasPrefix(found.Text, "-") && op.To == "" && !makesName
	others := []syscall.Errno{syscall.ENOENT, syscall.EEXIST, syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP}
	if !isSound && slices.Contains(others, got.Errno) {
		return got
	}
	return fileop.Result{Errno: syscall.EROFS}
}

// difference is a result without the lines that another has too.
func difference(result, other fileop.Result) string {
	theirs := strings.Split(other.Text, "\n")
	lines := slices.DeleteFunc(strings.Split(result.Text, "\n"), func(line string) bool { return slices.Contains(theirs, line) })
	result.Text = strings.Join(lines, "\n      ")
	return result.String()
}

// shrink leaves out ever shorter stretches of the moves, for as long as the rest fails. It keeps that failure's log.
func (g *game) shrink(moves []move, failure error) error {
	h := g.scene.h
	for length := len(moves) / 2; length > 0; length /= 2 {
		for at := 0; at+length < len(moves); {
			fewer := slices.Delete(slices.Clone(moves), at, at+length)
			fresh := sandboxtest.New(h.T, h.Kind, h.Root)
			fresh.Binary = h.Binary
			again := newGame(fresh, g.scene.Setup)
			at += length
			for i, m := range fewer {
				if err := again.play(m); err != nil {
					moves, failure, g.log, at = fewer[:i+1], err, again.log, at-length
					break
				}
			}
			for _, worker := range []*Worker{again.scene.Inside, again.scene.Host, again.models[host], again.models[inside]} {
				worker.Stop()
			}
		}
	}
	return failure
}
