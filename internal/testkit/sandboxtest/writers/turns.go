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

// SeedVariable is any text. With a test's name, it decides the test's moves.
const SeedVariable = "GLASSROOM_TEST_SEED"

// comparison makes the same calls in a shared folder and in plain folders.
type comparison struct {
	share   *Share
	folders map[side]string // what each side should see
	models  map[side]*Worker
	review  *reviewModel // nil in other modes
	log     []string
}

// TakeTurns has the host and a sandbox make random file calls, each after the last has
// returned, and requires the results that the same calls have in a plain folder.
func TakeTurns(h *sandboxtest.Host, setup Setup, count int) {
	h.T.Helper()
	seed, hash := os.Getenv(SeedVariable), fnv.New64a()
	hash.Write([]byte(seed + h.T.Name()))
	c := newComparison(h, setup)
	moves := &generator{Rand: rand.New(rand.NewPCG(hash.Sum64(), 0)), comparison: c}
	defer func() {
		if h.T.Failed() {
			h.T.Logf("with %s=%q, the steps were:\n%s", SeedVariable, seed, strings.Join(c.log, "\n"))
		}
	}()
	tree := fileop.Op{Kind: fileop.Tree, Path: "."}
	for range count {
		h.Must(c.run(moves.next()))
	}
	h.Must(c.run(move{steps: []step{{inside, tree}, {host, tree}}}))
	c.share.Inside.Stop()
	// A run's end must not write anything back.
	h.Must(c.run(move{steps: by(host, tree)}))
}

func newComparison(h *sandboxtest.Host, setup Setup) *comparison {
	project, view := h.Dir+"/model/project", h.Dir+"/model/view"
	h.Must(os.MkdirAll(project, 0o755))
	c := &comparison{share: Start(h, setup, firstFiles...), folders: map[side]string{host: project, inside: project}, models: map[side]*Worker{}}
	if setup.Mode == Review {
		h.Must(os.Mkdir(view, 0o755))
		c.folders[inside] = view
	}
	for who, folder := range c.folders {
		cmd := h.Command(Program(h.T))
		cmd.Dir, cmd.SysProcAttr = folder, nil // as this process's user, who changes the folders too
		c.models[who] = StartWorker(h, "the model", cmd)
	}
	c.models[host].Must(slices.Concat(noise, firstFiles)...)
	if setup.Mode == Review {
		c.review = &reviewModel{
			h: h, project: project, view: view, worker: c.models[inside],
			claims: map[string]claim{}, files: map[int]openFile{}, closeSlot: c.closeSlot,
		}
		c.review.follow(".")
	}
	return c
}

func (c *comparison) closeSlot(slot int) {
	op := fileop.Op{Kind: fileop.Close, N: slot}
	c.models[inside].Must(op)
	c.share.Inside.Must(op)
	c.log = append(c.log, fmt.Sprintf("%-6s %s", inside, op))
}

// run returns the first difference from the model.
func (c *comparison) run(m move) error {
	if m.overflow {
		c.log = append(c.log, "inotify overflows")
		defer c.share.Overflow()()
	}
	for _, s := range m.steps {
		if c.isLeftOut(s) {
			continue
		}
		c.closeBefore(s)
		// The view's files have a second name, in the project.
		s.op.Links = c.review == nil
		worker := map[side]*Worker{host: c.share.Host, inside: c.share.Inside}[s.side]
		c.log = append(c.log, fmt.Sprintf("%-6s %s", s.side, s.op))
		got := worker.Do(s.op)
		if got.Errno != 0 {
			c.log[len(c.log)-1] += ": " + got.String()
		}
		if want := c.expect(s, got); got != want {
			return fmt.Errorf("%s: %s\n got: %s\nwant: %s", s.side, s.op, difference(got, want), difference(want, got))
		}
	}
	return nil
}

// closeBefore closes a container's open files before the host changes names or modes in
// a read-only folder. The kernel's overlay cannot forget a name that is in use.
func (c *comparison) closeBefore(s step) {
	renames := []fileop.Kind{fileop.Rmdir, fileop.Unlink, fileop.RemoveTree, fileop.Rename, fileop.Exchange, fileop.Chmod}
	readOnly := c.share.Mode == ReadOnly || c.share.Mode == ReadShare
	if c.share.h.Kind == "container" && readOnly && s.side == host && slices.Contains(renames, s.op.Kind) {
		for slot := 1; slot <= 3; slot++ {
			op := fileop.Op{Kind: fileop.Close, N: slot} // it may be empty
			c.models[inside].Do(op)
			c.share.Inside.Do(op)
		}
	}
}

// isLeftOut reports a step whose outcome is not promised.
func (c *comparison) isLeftOut(s step) bool {
	if c.review == nil {
		return false
	}
	if s.side == host && c.review.removesEmptiedFolder(s.op) {
		return true
	}
	folderAt := func(name string, follow bool) bool {
		top := c.folders[s.side]
		return isFolder(lstat(top, resolve(top, name, follow)))
	}
	switch s.op.Kind {
	case fileop.Chmod, fileop.Backdate:
		// A folder that both sides have changed may show the attributes of either.
		return folderAt(s.op.Path, true)
	case fileop.Rename, fileop.Exchange:
		// The kernel's overlay cannot rename a folder of the project.
		overlayRefuses := c.share.mayBeStale() && (folderAt(s.op.Path, false) || folderAt(s.op.To, false))
		return s.side == inside && (overlayRefuses || c.review.isUndefined(s.op))
	}
	return false
}

// expect makes a step in the model.
func (c *comparison) expect(s step, got fileop.Result) fileop.Result {
	switch {
	case s.side == host:
		want := c.models[host].Do(s.op)
		if c.review != nil {
			c.review.follow(".")
		}
		return want
	case c.review != nil:
		return c.review.do(s.op)
	case c.share.Mode.WritesThrough() || !slices.Contains(changes, s.op.Kind):
		return c.models[inside].Do(s.op)
	}
	return c.expectRefusal(s.op, got)
}

var changes = []fileop.Kind{
	fileop.Write, fileop.WriteAt, fileop.Rewrite, fileop.Append, fileop.Truncate, fileop.Create, fileop.Chmod, fileop.Backdate,
	fileop.Mkdir, fileop.Rmdir, fileop.Unlink, fileop.RemoveTree, fileop.Rename, fileop.Exchange, fileop.Link, fileop.Symlink,
	fileop.OpenAppend,
}

// expectRefusal is for a change to a read-only folder. One that is wrong in a second way may fail for either reason.
func (c *comparison) expectRefusal(op fileop.Op, got fileop.Result) fileop.Result {
	if op.Kind == fileop.OpenAppend {
		c.models[inside].Do(fileop.Op{Kind: fileop.Close, N: op.N})
	}
	found := c.models[inside].Do(fileop.Op{Kind: fileop.Lstat, Path: op.Path})
	if op.Kind == fileop.RemoveTree && found.Errno == syscall.ENOENT && got.Errno == 0 {
		return got
	}
	makesName := slices.Contains([]fileop.Kind{fileop.Create, fileop.Mkdir, fileop.Symlink}, op.Kind)
	isOtherwiseValid := strings.HasPrefix(found.Text, "-") && op.To == "" && !makesName
	others := []syscall.Errno{syscall.ENOENT, syscall.EEXIST, syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP}
	if !isOtherwiseValid && slices.Contains(others, got.Errno) {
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
