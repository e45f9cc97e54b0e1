package machine

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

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

func TestAnUpperFolderSurvivesAnArchive(t *testing.T) {
	const opaque = "trusted.overlay.opaque"
	from, to := t.TempDir(), t.TempDir()
	imagetest.Check(t, os.Mkdir(from+"/dir", 0o750))
	if err := unix.Setxattr(from+"/dir", opaque, []byte("y"), 0); err != nil {
		t.Skip("only root can mark a folder as opaque:", err)
	}
	imagetest.Check(t, errors.Join(os.WriteFile(from+"/dir/a", []byte("text"), 0o640), os.Link(from+"/dir/a", from+"/link"),
		os.Chown(from+"/dir/a", jail.NestedBase+7, jail.NestedBase+8), unix.Mknod(from+"/gone", unix.S_IFCHR, 0)))
	var archive bytes.Buffer
	imagetest.Check(t, pack(&archive, from))
	var got []string
	in := tar.NewReader(bytes.NewReader(archive.Bytes()))
	for h, err := in.Next(); err == nil; h, err = in.Next() {
		got = append(got, fmt.Sprintf("%c %s %d:%d %s%s", h.Typeflag, h.Name, h.Uid, h.Gid, h.Linkname, h.PAXRecords["SCHILY.xattr."+opaque]))
	}
	if want := []string{"5 ./dir/ 0:0 y", "0 ./dir/a 7:8 ", "3 ./gone 0:0 ", "1 ./link 7:8 ./dir/a"}; !slices.Equal(got, want) {
		t.Errorf("the archive has %q; want %q", got, want)
	}
	imagetest.Check(t, unpack(bytes.NewReader(archive.Bytes()), to))
	var again bytes.Buffer
	imagetest.Check(t, pack(&again, to))
	if !bytes.Equal(again.Bytes(), archive.Bytes()) {
		t.Error("the unpacked folder differs")
	}
}
