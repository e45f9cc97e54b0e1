package sharefs

import (
	"bytes"
	"encoding/binary"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/jailed/fileserver"
)

var (
	writable = fileserver.Share{Mode: fileserver.WriteThrough, Masked: []string{".env"}}
	readOnly = fileserver.Share{Mode: fileserver.ReadOnly}
)

// With room for one handle, nearly every request has to find its node again by name.
func TestNodesFollowTheirFiles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		k, model := newKernel(t, 1, writable), tempDir(t)+"/"
		paths := rapid.Custom(func(t *rapid.T) string {
			return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 1, 3).Draw(t, "names"), "/")
		})
		agree := func(err error, code fuse.Status) {
			if (err == nil) != code.Ok() {
				t.Fatalf("the host says %v, and the machine is told %v", err, code)
			}
		}
		contents := map[uint64]string{} // by node
		t.Repeat(map[string]func(*rapid.T){
			"create": func(t *rapid.T) {
				name, content := paths.Draw(t, "file"), strconv.Itoa(len(contents))
				code := k.create("0/"+name, content)
				if agree(unix.Mknod(model+name, unix.S_IFREG|0o644, 0), code); code.Ok() {
					must(t, os.WriteFile(model+name, []byte(content), 0))
					made, _ := k.walk("0/" + name)
					contents[made.NodeId] = content
				}
			},
			"mkdir": func(t *rapid.T) {
				name := paths.Draw(t, "folder")
				agree(unix.Mkdir(model+name, 0o755), k.mknod("0/"+name, unix.S_IFDIR))
			},
			"rename": func(t *rapid.T) {
				from, to := paths.Draw(t, "from"), paths.Draw(t, "to")
				if from == to {
					t.Skip("a kernel never asks")
				}
				agree(unix.Rename(model+from, model+to), k.rename("0/"+from, "0/"+to))
			},
			"remove": func(t *rapid.T) {
				name := paths.Draw(t, "name")
				agree(unix.Unlink(model+name), k.unlink("0/"+name))
				agree(unix.Rmdir(model+name), k.rmdir("0/"+name))
			},
			"": func(t *rapid.T) {
				left := exist(model)
				for node, content := range contents {
					if got, code := k.read(node); code.Ok() != left[content] || code.Ok() && got != content {
						t.Fatalf("the file of %q reads %q, %v; the host has it: %t", content, got, code, left[content])
					}
				}
				if k.idle.Len() > 1 {
					t.Fatalf("%d handles are kept", k.idle.Len())
				}
			},
		})
	})
}

// exist returns the contents of all files under a folder.
func exist(dir string) map[string]bool {
	found := map[string]bool{}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if content, err := os.ReadFile(dir + entry.Name()); err == nil {
			found[string(content)] = true
		}
		for content := range exist(dir + entry.Name() + "/") {
			found[content] = true
		}
	}
	return found
}

// A lost kernel sends what it likes, and no mount or Landlock rule is left to stop it.
func TestWallsHoldWithoutTheKernel(t *testing.T) {
	k := newKernel(t, 8, writable, readOnly)
	for _, name := range []string{k.sources[0] + "/.env", k.sources[0] + "/plain", k.sources[1] + "/fixed"} {
		must(t, os.WriteFile(name, []byte("content"), 0o644))
	}
	must(t, os.Symlink(k.sources[1], k.sources[0]+"/link"))
	must(t, unix.Mkfifo(k.sources[0]+"/pipe", 0o666))
	for name, want := range map[string]unix.Errno{
		"0/plain": 0, "1/fixed": 0, "0/.env": unix.EACCES, "0/..": unix.EINVAL, "0/link/fixed": unix.ENOTDIR, "0/pipe": unix.EPERM, "2": unix.EPERM,
	} {
		found, code := k.walk(name)
		if code.Ok() {
			_, code = k.read(found.NodeId)
		}
		if code != fuse.Status(want) {
			t.Errorf("reading %s: got %v, want %v", name, code, want)
		}
	}
	k.expect(fuse.OK, k.create("0/new", "new"))
	k.expect(fuse.EROFS, k.create("1/new", "new"))
	k.expect(fuse.EROFS, k.unlink("1/fixed"))
	k.expect(fuse.EXDEV, k.rename("1/fixed", "0/taken"))
	k.expect(fuse.EACCES, k.rename("0/.env", "0/shown"))
	k.expect(fuse.EPERM, k.mknod("0/device", unix.S_IFCHR))

	program, _ := k.walk(string(helper.Machine))
	if start, code := k.read(program.NodeId); !code.Ok() || !strings.HasPrefix(start, "\x7fELF") {
		t.Errorf("the program reads %q, %v", start, code)
	}
	_, code := k.Write(nil, &fuse.WriteIn{Fh: program.NodeId}, []byte("x"))
	k.expect(fuse.EBADF, code)
}

func TestSocketsStayOffTheHost(t *testing.T) {
	k := newKernel(t, 1, writable)
	k.expect(fuse.OK, k.mknod("0/folder", unix.S_IFDIR))
	k.expect(fuse.OK, k.mknod("0/socket", unix.S_IFSOCK))
	k.expect(fuse.OK, k.rename("0/socket", "0/folder/moved"))
	found, code := k.walk("0/folder/moved")
	k.expect(fuse.OK, code)
	k.Forget(found.NodeId, 1<<40)
	if again, _ := k.walk("0/folder/moved"); again.Mode&unix.S_IFMT != unix.S_IFSOCK {
		t.Errorf("once forgotten, it is %+v", again)
	}
	if entries, err := os.ReadDir(k.sources[0] + "/folder"); err != nil || len(entries) > 0 {
		t.Errorf("the host has %v, %v", entries, err)
	}
	k.expect(fuse.Status(unix.ENOTEMPTY), k.rmdir("0/folder"))
	k.expect(fuse.OK, k.unlink("0/folder/moved"))
	k.expect(fuse.OK, k.rmdir("0/folder"))
}

// FuzzRequests reads its input as requests: an operation, a node, a length and that many bytes.
func FuzzRequests(f *testing.F) {
	const lookup, open, read, rename, link = 1, 14, 15, 12, 13
	number := func(n uint64) string { return string(binary.NativeEndian.AppendUint64(nil, n)) }
	request := func(op, node byte, body string) string { return string([]byte{op, node, byte(len(body))}) + body }
	reading := request(open, 5, number(0)) + request(read, 5, number(6)+number(0)+number(64)+number(0)+number(0))
	f.Add([]byte(request(lookup, 3, ".env\x00") + reading))
	f.Add([]byte(request(rename, 3, number(3)+".env\x00shown\x00") + request(lookup, 3, "shown\x00") + reading))
	f.Add([]byte(request(lookup, 4, "fixed\x00") + reading + request(link, 3, number(5)+"name\x00") + request(rename, 4, number(1)+"fixed\x00x\x00")))
	for op := range byte(53) {
		for node := range byte(5) {
			f.Add([]byte(request(op, node, strings.Repeat(number(2), 11)+"a\x00b\x00")))
		}
	}
	log.SetOutput(io.Discard)
	f.Fuzz(func(t *testing.T, script []byte) {
		k := newKernel(t, 1, writable, readOnly)
		const secret = "the hidden content"
		must(t, os.WriteFile(k.sources[0]+"/.env", []byte(secret), 0o644))
		must(t, os.WriteFile(k.sources[1]+"/fixed", []byte("fixed"), 0o644))
		server := fuse.NewProtocolServer(k.FS, Options())
		for len(script) >= 3 {
			body := script[3:min(3+int(script[2]), len(script))]
			if script[0] == 16 || script[0] == 43 || script[0] == 4 {
				return // these can make a file as large as they like, as there is no quota here
			}
			head, _ := binary.Append(nil, binary.NativeEndian, fuse.InHeader{Length: uint32(40 + len(body)), Opcode: uint32(script[0]), NodeId: uint64(script[1])})
			reply := make([]byte, 8<<10)
			if server.HandleRequest([][]byte{head, body}, [][]byte{reply}); bytes.Contains(reply, []byte(secret)) {
				t.Fatal("the hidden file was read")
			}
			script = script[3+len(body):]
		}
		if left := exist(k.sources[1] + "/"); len(left) != 1 || !left["fixed"] || !exist(k.sources[0] + "/")[secret] {
			t.Fatalf("a hidden or read-only file was changed; the read-only folder has %v", left)
		}
	})
}
