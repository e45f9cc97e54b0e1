package fileserver

import (
	"os"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"
	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
)

var seedTree = []string{"a/a/a=1", "a/a/b=2", "a/b=3", "a/c/", "b/a=4", "b/b/a/", "c=5"}

// descriptors counts those that this process has of the site's files.
func (s site) descriptors(t tester) (count int) {
	fds, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	for _, fd := range fds {
		if target, _ := os.Readlink("/proc/self/fd/" + fd.Name()); strings.HasPrefix(target, path.Dir(s.source)+"/") {
			count++
		}
	}
	return count
}

// Any sequence of operations must have the outcomes that it has on a plain folder.
func TestMatchesPlainFolder(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		rapid.Check(t, func(t *rapid.T) {
			s, plain := newSite(t, seedTree...), newSite(t, seedTree...).source
			original := dumpHost(t, s.source, "")
			settings := Share{Mode: mode, CountExisting: true, Judged: "."}
			k := s.serve(t, settings)
			k.list("") // the root keeps the descriptor that this opens
			idle := s.descriptors(t)
			files := operate(t, k, plain)

			want := dumpHost(t, plain, "")
			equal(t, k.dump(""), want)
			for _, f := range files {
				buf := make([]byte, 32<<10)
				n, err := unix.Pread(f.plain, buf, 0)
				must(t, err)
				equal(t, k.content(&f.served), string(buf[:n]))
				unix.Close(f.plain)
				f.served.Close(ctx, true)
			}
			k.forget()
			equal(t, s.descriptors(t), idle)
			equal(t, len(k.share.root.children), 0)

			// A later run finds the same tree, and charges the same for it.
			later := s.serve(t, settings)
			equal(t, later.dump(""), want)
			var before, after lisafs.StatFS
			must(t, k.root.StatFSTo(ctx, &before))
			must(t, later.root.StatFSTo(ctx, &after))
			equal(t, k.share.quota.left(), later.share.quota.left())
			if mode == CopyOnWrite {
				equal(t, dumpHost(t, s.source, ""), original)
				equal(t, dumpHost(t, s.work, ""), "")
			}
		})
	}, CopyOnWrite, WriteThrough)
}

type openFile struct {
	served lisafs.ClientFD
	plain  int
}

func operate(t *rapid.T, k *kernel, plain string) (files []openFile) {
	names := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 3), func(p []string) string { return path.Join(p...) })
	kind := func(name string) uint32 {
		st, _ := rawfs.StatAt(unix.AT_FDCWD, plain+"/"+name)
		return rawfs.Kind(&st)
	}
	for step := range 80 {
		name, other := names.Draw(t, "name"), names.Draw(t, "other")
		// The kernel resolves paths, and sends nothing for one that leads nowhere.
		if kind(path.Dir(name)) != unix.S_IFDIR {
			continue
		}
		if kind(path.Dir(other)) != unix.S_IFDIR {
			other = path.Base(other)
		}
		at, to, text := plain+"/"+name, plain+"/"+other, strings.Repeat(string(rune('A'+step%26)), 1+step*71)
		isFile := kind(name) == unix.S_IFREG
		var got, want error
		op := rapid.SampledFrom([]string{
			"write", "mkdir", "symlink", "link", "unlink", "rmdir", "rename", "rename", "noreplace", "exchange", "chmod", "truncate", "open", "pwrite", "forget",
		}).Draw(t, "op")
		switch {
		case op == "write" && kind(name) != unix.S_IFLNK:
			got, want = k.write(name, text), os.WriteFile(at, []byte(text), 0o644)
		case op == "mkdir":
			got, want = k.mkdir(name), unix.Mkdir(at, 0o755)
		case op == "symlink":
			got, want = k.symlink("nowhere", name), unix.Symlink("nowhere", at)
		case op == "link" && kind(name) != unix.S_IFDIR:
			got, want = k.link(name, other), unix.Link(at, to)
		case op == "unlink":
			got, want = k.remove(name, 0), unix.Unlink(at)
		case op == "rmdir":
			got, want = k.remove(name, unix.AT_REMOVEDIR), unix.Rmdir(at)
		case (op == "rename" || op == "noreplace" || op == "exchange") && name != other:
			flags := map[string]uint32{"noreplace": unix.RENAME_NOREPLACE, "exchange": unix.RENAME_EXCHANGE}[op]
			got, want = k.rename(name, other, flags), unix.Renameat2(unix.AT_FDCWD, at, unix.AT_FDCWD, to, uint(flags))
		case op == "chmod" && kind(name) != unix.S_IFLNK:
			mode := rapid.SampledFrom([]uint16{0, 0o555, 0o700}).Draw(t, "mode")
			got, want = k.chmod(name, mode), unix.Chmod(at, uint32(mode))
		case op == "truncate" && isFile:
			got, want = k.truncate(name, uint64(step*60)), unix.Truncate(at, int64(step*60))
		case op == "open" && isFile:
			id, _, err := k.at(name).OpenAt(ctx, unix.O_RDWR)
			must(t, err)
			fd, err := unix.Open(at, unix.O_RDWR, 0)
			must(t, err)
			files = append(files, openFile{k.client.NewFD(id), fd})
		case op == "pwrite" && len(files) > 0:
			f := files[step%len(files)]
			got, want = failure(f.served.Write(ctx, []byte(text), uint64(step))), failure(unix.Pwrite(f.plain, []byte(text), int64(step)))
		case op == "forget":
			k.forget()
		}
		if want != nil {
			refuses(t, lisafs.ExtractErrno(want), got)
		} else {
			must(t, got)
		}
	}
	return files
}
