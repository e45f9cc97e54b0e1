package fileserver

import (
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// bases lists the records as "path=content", or as the path alone if there is none.
func (s site) bases(t tester) string {
	file, err := os.Open(s.upper + "/../" + layer.BaseFile)
	must(t, err)
	defer file.Close()
	info, err := file.Stat()
	must(t, err)
	found := map[string]string{}
	end, err := layer.ReadBases(file, info.Size(), func(b layer.Base) {
		if found[b.Path] = b.Path; b.Content != nil {
			content, err := io.ReadAll(b.Content)
			must(t, err)
			found[b.Path] += "=" + string(content)
		}
	})
	must(t, err)
	equal(t, end, info.Size())
	return strings.Join(slices.Sorted(maps.Values(found)), " ")
}

func TestEachChangeKeepsItsBase(t *testing.T) {
	s := newSite(t, "d/edited=old", "deleted=2", "replaced=3", "moved/file=4", "node_modules/gone=5", "untouched=6")
	must(t, os.Symlink("7", s.source+"/link"))
	k := s.serve(t, layered)
	equal(t, k.read("d/edited"), "old")
	populate(t, s.source, "d/edited=1")
	must(t, k.write("d/edited", "first"))
	must(t, k.remove("deleted", 0))
	must(t, k.write("new", "x"))
	must(t, k.rename("new", "replaced", 0))
	must(t, k.rename("moved", "elsewhere", 0))
	must(t, k.remove("node_modules/gone", 0))
	must(t, k.remove("link", 0))
	populate(t, s.source, "d/edited=later", "deleted=later")
	must(t, s.serve(t, layered).write("d/edited", "second"))
	equal(t, s.bases(t), "d d/edited=1 deleted=2 link=7 moved moved/file=4 node_modules node_modules/gone replaced=3")
}

func TestFolderTooLargeToMoveCostsNothing(t *testing.T) {
	s := newSite(t, "big/a=x", "big/z="+strings.Repeat("x", limit), "small/a=x")
	k := s.serveOn(t, newServer(t, limit, nil), layered)
	refuses(t, unix.ENOSPC, k.rename("big", "other", 0))
	equal(t, dumpHost(t, s.upper, ""), "")
	must(t, k.rename("small", "other", 0))
}

func TestImpliedFolderFollowsTheHost(t *testing.T) {
	s := newSite(t, "a/b/file=x", "kept/file=x", "swapped/file=x")
	k := s.serve(t, layered)
	for _, name := range []string{"a/b/file", "swapped/file"} {
		must(t, k.remove(name, 0))
	}
	must(t, k.write("kept/new", "ours"))
	must(t, os.Chmod(s.source+"/a", 0o700))
	equal(t, k.stat("a").Mode, unix.S_IFDIR|0o700)
	for _, name := range []string{"a", "kept", "swapped"} {
		must(t, os.RemoveAll(s.source+"/"+name))
	}
	populate(t, s.source, "swapped=now a file")
	equal(t, k.list("")+", "+k.list("kept")+", "+k.read("swapped"), "kept swapped, new, now a file")
	// As after a switch to another branch and back, the deletion still holds.
	populate(t, s.source, "a/b/file=x")
	equal(t, k.list("a/b"), "")
}

func TestOpenFileIsCopiedWhereTheHostMovedIt(t *testing.T) {
	s := newSite(t, "a/file=x")
	k := s.serve(t, layered)
	file, err := k.open("a/file", unix.O_RDWR)
	must(t, err)
	must(t, os.Rename(s.source+"/a", s.source+"/b"))
	must(t, failure(file.Write(ctx, []byte("y"), AppendOffset)))
	equal(t, k.list("")+", "+k.read("b/file"), "b, xy")
}
