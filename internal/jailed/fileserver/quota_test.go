package fileserver

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

const limit = 1 << 20

var most = strings.Repeat("x", limit*3/4)

func bounded(t *testing.T, mode Mode, entries ...string) (site, *kernel) {
	s := newSite(t, entries...)
	return s, s.serveOn(t, newServer(t, limit, nil), Share{Mode: mode})
}

// onDisk is what the host has given to everything in the folders.
func onDisk(t *testing.T, folders ...string) (bytes int64) {
	for _, dir := range folders {
		must(t, walkFolder(openPath(t, dir), "", func(_ string, st *unix.Statx_t) (bool, error) {
			bytes += int64(st.Blocks) * 512 / int64(max(st.Nlink, 1))
			return true, nil
		}))
	}
	return bytes
}

func TestQuotaIsShared(t *testing.T) {
	var told atomic.Int32
	server := newServer(t, limit, func(string) { told.Add(1) })
	a, b := newSite(t).serveOn(t, server, layered), newSite(t).serveOn(t, server, Share{Mode: WriteThrough})
	must(t, a.write("file", most))
	equal(t, told.Load(), 0)
	refuses(t, unix.ENOSPC, b.write("file", most))
	refuses(t, unix.ENOSPC, b.write("file", most))
	equal(t, told.Load(), 1)
	must(t, a.truncate("file", 0))
	must(t, b.write("file", most))
}

func TestQuotaCountsEverything(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		_, k := bounded(t, mode)
		file, err := k.create("file", 0o644)
		must(t, err)
		refuses(t, unix.ENOSPC, k.truncate("file", limit))
		refuses(t, unix.ENOSPC, failure(file.Write(ctx, []byte("x"), limit)))
		refuses(t, unix.ENOSPC, file.Allocate(ctx, 0, 0, limit))
		refuses(t, unix.EOPNOTSUPP, file.Allocate(ctx, unix.FALLOC_FL_KEEP_SIZE, 0, limit))
		refuses(t, unix.EFBIG, failure(file.Write(ctx, []byte("x"), 1<<64-2)))
		refuses(t, unix.EFBIG, k.truncate("file", 1<<63))

		must(t, file.Allocate(ctx, 0, 0, uint64(len(most))))
		must(t, k.link("file", "link"))
		must(t, k.remove("file", 0))
		must(t, k.remove("link", 0))
		refuses(t, unix.ENOSPC, k.write("next", most))
		k.forget()
		must(t, k.write("next", most))

		for i := 0; err == nil && i < limit/block; i++ {
			err = k.write(fmt.Sprint(i), "")
		}
		refuses(t, unix.ENOSPC, err)
		refuses(t, unix.ENOSPC, k.mkdir("dir"))
		must(t, k.remove("next", 0))
	}, CopyOnWrite, WriteThrough)
}

func TestQuotaCountsNames(t *testing.T) {
	s, k := bounded(t, CopyOnWrite)
	err := k.write("file", most)
	for i := 0; err == nil && i < 20_000; i++ {
		err = k.link("file", fmt.Sprintf("%0255d", i))
		k.forget()
	}
	refuses(t, unix.ENOSPC, err)
	if used := onDisk(t, s.upper+"/.."); used > limit+4*block {
		t.Fatalf("%d bytes are on the disk", used)
	}
}

func TestQuotaAndWhatWasThere(t *testing.T) {
	s, k := bounded(t, CopyOnWrite, "a="+most, "b="+most)
	must(t, k.chmod("a", 0o600))
	refuses(t, unix.ENOSPC, k.chmod("b", 0o600))
	must(t, k.write("b", "a rewrite copies nothing"))
	later := s.serveOn(t, newServer(t, limit, nil), layered)
	refuses(t, unix.ENOSPC, later.write("c", most))
	must(t, later.remove("a", 0))
	must(t, later.write("c", most))

	s, k = bounded(t, WriteThrough, "a="+most, "b="+most, "holes=")
	must(t, unix.Truncate(s.source+"/holes", 2*limit))
	holes, err := k.open("holes", unix.O_WRONLY)
	must(t, err)
	refuses(t, unix.ENOSPC, failure(holes.Write(ctx, []byte("x"), 0)))
	must(t, k.write("a", most))
	must(t, k.write("c", most))
	must(t, k.remove("b", 0))
	refuses(t, unix.ENOSPC, k.write("d", most))
}

func TestQuotaUnderConcurrentRequests(t *testing.T) {
	s, k := bounded(t, CopyOnWrite)
	var writers sync.WaitGroup
	for i := range 4 {
		name := fmt.Sprint(i)
		file, err := k.create(name, 0o644)
		must(t, err)
		other := k.at(name)
		writers.Go(func() {
			for range 100 {
				_, _ = file.Write(ctx, []byte(most[:limit/3]), 0)
			}
		})
		writers.Go(func() {
			for range 50 {
				_, _, _ = other.OpenAt(ctx, unix.O_WRONLY|unix.O_TRUNC)
			}
		})
	}
	writers.Wait()
	if used, charged := onDisk(t, s.upper), limit-k.share.quota.left(); used > charged {
		t.Fatalf("%d bytes are on the disk, and %d charged", used, charged)
	}
}
