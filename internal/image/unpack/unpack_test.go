package unpack_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	it "github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

var roomy = unpack.Limits{Bytes: 8 << 20, Entries: 2000}

type layer = []it.Entry

// site is a tree to unpack into, beside a folder that must never change.
type site struct {
	t             testing.TB
	root, outside string
}

func newSite(t testing.TB) site {
	top := t.TempDir()
	s := site{t, filepath.Join(top, "root"), filepath.Join(top, "outside")}
	it.Check(t, errors.Join(os.Mkdir(s.root, 0o755), os.Mkdir(s.outside, 0o750), os.WriteFile(s.outside+"/keep", []byte("safe"), 0o640)))
	return s
}

func (s site) outsideState() string {
	state := fmt.Sprint(it.Listing(s.t, s.outside))
	for _, name := range []string{filepath.Dir(s.outside), s.outside, s.outside + "/keep"} {
		var st syscall.Stat_t
		it.Check(s.t, syscall.Lstat(name, &st))
		state += fmt.Sprint(st.Mode, st.Nlink, st.Mtim, st.Ctim)
	}
	return state
}

func (s site) applyBytes(limits unpack.Limits, format unpack.Format, archives ...[]byte) (err error) {
	s.t.Helper()
	before := s.outsideState()
	tree, err := unpack.Open(s.root, limits)
	it.Check(s.t, err)
	defer tree.Close()
	for _, archive := range archives {
		if err == nil {
			err = tree.Apply(context.Background(), bytes.NewReader(archive), format)
		}
	}
	if after := s.outsideState(); after != before {
		s.t.Fatalf("unpacking reached outside:\nbefore %s\nafter  %s", before, after)
	}
	return err
}

func (s site) apply(format unpack.Format, layers ...layer) error {
	s.t.Helper()
	var archives [][]byte
	for _, l := range layers {
		archives = append(archives, it.Tar(s.t, l...))
	}
	return s.applyBytes(roomy, format, archives...)
}

func opaque(name string) it.Entry {
	e := it.Dir(name)
	e.PAXRecords = map[string]string{"SCHILY.xattr.trusted.overlay.opaque": "y"}
	return e
}

func TestLayers(t *testing.T) {
	base := layer{it.File("d/old", "1"), it.File("d/sub/old", "2"), it.File("f", "3")}
	for name, c := range map[string]struct {
		format unpack.Format
		upper  layer
		want   string
	}{
		"whiteout of a file":      {unpack.OCI, layer{it.File(".wh.f", "")}, "d/ d/old=1 d/sub/ d/sub/old=2"},
		"whiteout of a folder":    {unpack.OCI, layer{it.File(".wh.d", "")}, "f=3"},
		"whiteout of nothing":     {unpack.OCI, layer{it.File(".wh.d", ""), it.File("x/.wh.y", ""), it.File("f/.wh.y", "")}, "f=3"},
		"whiteout spares its own": {unpack.OCI, layer{it.File("d/new", "4"), it.File(".wh.d", "")}, "d/ d/new=4 f=3"},
		"opaque first":            {unpack.OCI, layer{it.File("d/.wh..wh..opq", ""), it.File("d/sub/new", "4")}, "d/ d/sub/ d/sub/new=4 f=3"},
		"opaque last":             {unpack.OCI, layer{it.File("d/sub/new", "4"), it.File("d/.wh..wh..opq", "")}, "d/ d/sub/ d/sub/new=4 f=3"},
		"kinds swap":              {unpack.OCI, layer{it.File("d", "4"), it.Dir("f")}, "d=4 f/"},
		"link keeps old content":  {unpack.OCI, layer{it.HardLink("d", "f"), it.File("f", "4")}, "d=3 f=4"},
		"write through a link":    {unpack.OCI, layer{it.File(".wh.d", ""), it.Dir("usr"), it.Symlink("l", "/usr"), it.File("l/x", "4")}, "f=3 l -> /usr usr/ usr/x=4"},
		"devices are left out":    {unpack.OCI, layer{it.Device("d", 1, 3), it.HardLink("e", "d"), {Header: tar.Header{Name: "p", Typeflag: tar.TypeFifo}}}, "f=3"},
		"overlay whiteout":        {unpack.Overlay, layer{it.Dir("./"), it.Device("./d", 0, 0), it.HardLink("./f", "./d")}, ""},
		"overlay opaque":          {unpack.Overlay, layer{opaque("./d/"), it.File("./d/new", "4")}, "d/ d/new=4 f=3"},
		"overlay has no .wh.":     {unpack.Overlay, layer{it.Device("d", 0, 0), it.File(".wh.f", "4")}, ".wh.f=4 f=3"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			it.Check(t, s.apply(c.format, base, c.upper))
			if got := strings.Join(it.Listing(t, s.root), " "); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestHostileLayers(t *testing.T) {
	s := newSite(t)
	for name, c := range map[string]struct {
		entries layer
		refusal string // empty if it is harmless once confined
	}{
		"dot-dot":                   {layer{it.File("a/../../outside/keep", "x")}, "leads out"},
		"absolute":                  {layer{it.File(s.outside+"/keep", "x")}, ""},
		"through a relative link":   {layer{it.Symlink("l", "../outside"), it.File("l/keep", "x")}, "link to nothing"},
		"through a link to the top": {layer{it.Symlink("l", "../.."), it.File("l/keep", "x")}, ""},
		"through an absolute link":  {layer{it.Symlink("l", s.outside), it.File("l/keep", "x")}, "link to nothing"},
		"onto a link":               {layer{it.Symlink("l", s.outside+"/keep"), it.File("l", "x")}, ""},
		"mode through a link":       {layer{it.Symlink("l", s.outside), it.Dir("l").WithMode(0o777)}, ""},
		"hard link out":             {layer{it.HardLink("h", "../outside/keep")}, "leads out"},
		"hard link through a link":  {layer{it.Symlink("l", s.outside), it.HardLink("h", "l/keep")}, "no such file"},
		"hard link to a link":       {layer{it.Symlink("l", s.outside+"/keep"), it.HardLink("h", "l")}, ""},
		"whiteout through a link":   {layer{it.Symlink("l", s.outside), it.File("l/.wh.keep", "")}, ""},
		"opaque through a link":     {layer{it.Symlink("l", s.outside), it.File("l/.wh..wh..opq", "")}, "link to nothing"},
		"whiteout of the parent":    {layer{it.File(".wh...", "")}, "names no file"},
		"root as a link":            {layer{it.Symlink(".", s.outside)}, "not a folder"},
		"link loop":                 {layer{it.Symlink("l", "l"), it.File("l/x", "")}, "too many levels"},
		"too deep":                  {layer{it.File(strings.Repeat("a/", 300)+"f", "")}, "longer than"},
	} {
		t.Run(name, func(t *testing.T) {
			s.t = t
			err := s.apply(unpack.OCI, layer{it.File(".wh..wh..opq", "")}, c.entries)
			if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("got %v, want %q", err, c.refusal)
			}
		})
	}
}

func TestModesAndOwner(t *testing.T) {
	s := newSite(t)
	foreign := it.File("shadow", "x").WithMode(0)
	foreign.Uid, foreign.ModTime = 4242, time.Unix(1e9, 0)
	it.Check(t, s.apply(unpack.OCI, layer{
		foreign, it.File("su", "x").WithMode(0o6755), it.File("others", "x").WithMode(0o055),
		it.Dir("closed").WithMode(0o2000), it.File("closed/f", "x"), it.Dir("tmp").WithMode(0o1777),
	}))
	for name, want := range map[string]fs.FileMode{
		"shadow": 0o400, "su": 0o755, "others": 0o555, "closed": fs.ModeDir | 0o700, "tmp": fs.ModeDir | fs.ModeSticky | 0o777,
	} {
		info, err := os.Lstat(filepath.Join(s.root, name))
		it.Check(t, err)
		if owner := int(info.Sys().(*syscall.Stat_t).Uid); info.Mode() != want || owner != os.Getuid() {
			t.Errorf("%s has mode %v and owner %d, want %v and the caller", name, info.Mode(), owner, want)
		}
		if name == "shadow" && !info.ModTime().Equal(foreign.ModTime) {
			t.Errorf("the time is %v", info.ModTime())
		}
	}
}

func TestLimits(t *testing.T) {
	small := unpack.Limits{Bytes: 100, Entries: 4}
	half := it.Tar(t, it.File("f", strings.Repeat("x", 50)))
	it.Check(t, newSite(t).applyBytes(small, unpack.OCI, half, half))
	for name, c := range map[string]struct {
		limits   unpack.Limits
		archives [][]byte
	}{
		"bytes over layers": {small, [][]byte{half, half, half}},
		"implied folders":   {small, [][]byte{it.Tar(t, it.File("a/b/c/d/e", ""))}},
		"padding":           {small, [][]byte{append(half, make([]byte, 2<<20)...)}},
		"free space":        {unpack.Limits{Bytes: 100, Entries: 4, KeepFree: 1 << 60}, [][]byte{half}},
	} {
		if err := newSite(t).applyBytes(c.limits, unpack.OCI, c.archives...); !errors.Is(err, unpack.ErrLimit) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := newSite(t).applyBytes(small, unpack.OCI, half[:530]); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a cut archive: got %v", err)
	}
}

func TestSharedFilesAreNeverChanged(t *testing.T) {
	base, next := newSite(t), newSite(t)
	it.Check(t, base.apply(unpack.OCI, layer{it.File("d/f", "old"), it.File("g", "old"), it.Symlink("l", "/d")}))
	before := it.Listing(t, base.root)
	tree, err := unpack.Open(next.root, roomy)
	it.Check(t, err)
	defer tree.Close()
	it.Check(t, tree.Share(t.Context(), base.root))
	it.Check(t, next.apply(unpack.Overlay, layer{it.File("l/f", "new")}))
	if got := strings.Join(it.Listing(t, next.root), " "); got != "d/ d/f=new g=old l -> /d" {
		t.Errorf("the new tree is %q", got)
	}
	if after := it.Listing(t, base.root); !slices.Equal(before, after) {
		t.Errorf("the base became %q", after)
	}
}

func TestNoSequenceOfEntriesEscapes(t *testing.T) {
	s := newSite(t)
	word := rapid.SampledFrom([]string{"a", "b", "keep", "outside", ".wh.a", ".wh.keep", ".wh..wh..opq"})
	name := rapid.Map(rapid.SliceOfN(word, 1, 3), func(words []string) string { return strings.Join(words, "/") })
	target := rapid.OneOf(name, rapid.SampledFrom([]string{"..", "../..", "../outside", "/", s.outside, s.outside + "/keep"}))
	entries := rapid.SliceOfN(rapid.Custom(func(r *rapid.T) it.Entry {
		at, to := name.Draw(r, "name"), target.Draw(r, "target")
		return rapid.SampledFrom(layer{it.File(at, "x"), it.Dir(at), opaque(at), it.Symlink(at, to), it.HardLink(at, to), it.Device(at, 0, 0)}).Draw(r, "kind")
	}), 1, 8)
	for seed := range 150 {
		// A refusal ends a layer, so each entry is its own. The site checks the outside.
		for _, entry := range entries.Example(seed) {
			_ = s.apply(unpack.Format(1+seed%2), layer{entry})
		}
	}
}

func FuzzApply(f *testing.F) {
	f.Add(it.Tar(f, it.Symlink("l", "../outside"), it.File("l/keep", "x")), false)
	f.Add(it.Tar(f, opaque("d"), it.Device("d/x", 0, 0), it.HardLink("h", "d/x"), it.File(".wh.d", "")), true)
	f.Fuzz(func(t *testing.T, archive []byte, overlay bool) {
		format := unpack.OCI
		if overlay {
			format = unpack.Overlay
		}
		_ = newSite(t).applyBytes(roomy, format, archive) // the site checks the outside
	})
}
