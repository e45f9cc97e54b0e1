package machine

import (
	"archive/tar"
	"bytes"
	"os"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

// Only root can give files away, so for anyone else unpacking stops after the first entry.
func FuzzUnpackStaysInItsFolder(f *testing.F) {
	file, link := imagetest.File, imagetest.Symlink
	for _, entries := range [][]imagetest.Entry{
		{imagetest.Dir("a"), file("a/b", "text"), imagetest.HardLink("c", "a/b"), imagetest.Device("gone", 1, 1)},
		{file("../kept", "changed")},
		{link("up", ".."), file("up/new", "text")},
		{link("other", "../kept"), file("other", "changed")},
		{imagetest.HardLink("same", "../kept")},
	} {
		f.Add(imagetest.Tar(f, entries...))
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		dir := t.TempDir()
		imagetest.Check(t, os.Mkdir(dir+"/upper", 0o755))
		imagetest.Check(t, os.WriteFile(dir+"/kept", []byte("kept"), 0o644))
		before, err := os.Stat(dir + "/kept")
		imagetest.Check(t, err)
		// A sparse entry would be written out in full. In a machine, the disk's size bounds that.
		for in := tar.NewReader(bytes.NewReader(archive)); ; {
			if header, err := in.Next(); err != nil {
				break
			} else if header.Size > 1<<20 {
				return
			}
		}
		_ = unpack(bytes.NewReader(archive), dir+"/upper")
		entries, _ := os.ReadDir(dir)
		after, err := os.Stat(dir + "/kept")
		if err != nil || len(entries) != 2 || after.Mode() != before.Mode() || after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime()) {
			t.Fatalf("something outside changed: %v, %v, %v", entries, after, err)
		}
		for _, name := range []string{"same", "c", "gone"} {
			if inside, err := os.Lstat(dir + "/upper/" + name); err == nil && os.SameFile(inside, after) {
				t.Fatalf("%s is a link to a file outside", name)
			}
		}
	})
}
