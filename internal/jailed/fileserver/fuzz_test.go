package fileserver

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/lisafs"
)

// FuzzRequests sends requests that no sane kernel would: any of them, on any
// handle, however stale. Each is four bytes: what, two handles and two names.
func FuzzRequests(f *testing.F) {
	f.Add(true, []byte("\x00\x00\x00\x00\x04\x00\x00\x50\x00\x01\x00\x01\x01\x01\x00\x00\x08\x02\x00\x00"))
	f.Add(false, []byte("\x00\x00\x00\x00\x02\x01\x00\x05\x00\x01\x00\x05\x05\x01\x00\x85\x04\x01\x02\x01\x03\x02\x02\x06"))
	noise := make([]byte, 4000)
	for i, x := 0, uint32(1); i < len(noise); i++ {
		x = x*1664525 + 1013904223
		noise[i] = byte(x >> 24)
	}
	f.Add(true, noise)
	f.Add(false, noise)
	f.Fuzz(func(t *testing.T, inLayer bool, script []byte) {
		s := newSite(t, "config/secret=SECRET", "config/plain=x", ".env=SECRET", "vault/plain=SECRET", "a/.env=SECRET")
		mode, original := WriteThrough, dumpHost(t, s.source, "")
		if inLayer {
			mode = CopyOnWrite
		}
		k := s.serveOn(t, newServer(t, limit, nil), hiding(mode))
		names := []string{"config", "secret", "plain", ".env", "vault", "a", "b", "a\x00"}
		for k.held = []lisafs.FDID{k.root.ID()}; len(script) >= 4; script = script[4:] {
			fd, other := k.client.NewFD(k.held[int(script[1])%len(k.held)]), k.held[int(script[2])%len(k.held)]
			name, newName, flags := names[script[3]&7], names[script[3]>>4&7], uint32(script[3]>>7)
			var err error
			switch script[0] % 12 {
			case 0, 10:
				err = k.made(fd.Walk(ctx, name))
			case 1:
				var id lisafs.FDID
				id, _, err = fd.OpenAt(ctx, flags*unix.O_RDWR)
				err = k.made(lisafs.Inode{ControlFD: id}, err)
			case 2:
				err = k.made(fd.MkdirAt(ctx, name, 0o755, 0, 0))
			case 3:
				err = k.made(fd.LinkAt(ctx, other, name))
			case 4:
				err = fd.RenameAt(ctx, name, other, newName, flags*unix.RENAME_EXCHANGE)
			case 5:
				err = fd.UnlinkAt(ctx, name, flags*unix.AT_REMOVEDIR)
			case 6:
				err = k.made(fd.MknodAt(ctx, name, unix.S_IFREG|0o644, 0, 0, 0, 0))
			case 7:
				_, _, err = fd.SetStat(ctx, &linux.Statx{Mask: unix.STATX_SIZE | unix.STATX_MODE, Size: uint64(script[2]) << 10, Mode: 0o700})
			case 8:
				_, err = fd.Write(ctx, script[:4], uint64(script[2])<<10)
			case 9:
				_, err = fd.Getdents64(ctx, -int32(script[2]))
			case 11:
				if other != k.root.ID() {
					k.client.CloseFD(ctx, other, true)
				}
			}
			if errors.Is(err, unix.EREMOTEIO) {
				t.Fatal("the server panicked")
			}
		}
		k.held = k.held[1:]
		if seen := k.dump(""); strings.Contains(seen, "SECRET") {
			t.Fatalf("a hidden file shows:\n%s", seen)
		}
		after := dumpHost(t, s.source, "")
		equal(t, strings.Count(after, `"SECRET"`), 4)
		if inLayer {
			equal(t, after, original)
		}
	})
}
