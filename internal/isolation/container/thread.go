package container

import (
	"bytes"
	"encoding/binary"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/syscalls"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// thread is a workload's thread, by its id on the host. What is read from its
// memory can change before the kernel reads it, so it serves the record and
// never decides alone.
type thread int

const pageSize = 4096

func (t thread) proc(name string) string { return "/proc/" + strconv.Itoa(int(t)) + "/" + name }

// link reads one of the thread's links in /proc, as a path inside the sandbox.
func (t thread) link(name string) string {
	target, _ := os.Readlink(t.proc(name))
	return target
}

// ids returns its process's id on the host and inside, or zeros if it has ended.
func (t thread) ids() (host, inside int) {
	status, _ := os.ReadFile(t.proc("status"))
	_, rest, _ := bytes.Cut(status, []byte("\nNStgid:"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	if fields := strings.Fields(string(line)); len(fields) > 0 {
		host, _ = strconv.Atoi(fields[0])
		inside, _ = strconv.Atoi(fields[len(fields)-1])
	}
	return host, inside
}

func (t thread) read(address uint64, into []byte) bool {
	if len(into) == 0 {
		return true
	}
	local := unix.Iovec{Base: &into[0]}
	local.SetLen(len(into))
	n, err := unix.ProcessVMReadv(int(t), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(into)}}, 0)
	return err == nil && n == len(into)
}

// text reads a C string, cut at limit.
func (t thread) text(address uint64, limit int) (string, bool) {
	var text []byte
	var chunk [256]byte
	for len(text) < limit {
		// A read that crossed into an unmapped page would fail as a whole.
		part := chunk[:min(len(chunk), pageSize-int(address%pageSize))]
		if !t.read(address, part) {
			return "", false
		}
		if end := bytes.IndexByte(part, 0); end >= 0 {
			return string(append(text, part[:end]...)), true
		}
		text, address = append(text, part...), address+uint64(len(part))
	}
	return string(text[:limit]), true
}

// texts reads an argument vector, a little past the bounds of an observation.
func (t thread) texts(address uint64) []string {
	var texts []string
	var pointer [8]byte
	for room := wall.MaxArgBytes; room > 0 && len(texts) <= wall.MaxArgs && t.read(address, pointer[:]); address += 8 {
		text, ok := t.text(binary.NativeEndian.Uint64(pointer[:]), room)
		if !ok {
			break
		}
		texts, room = append(texts, text), room-len(text)
	}
	return wall.CutArgs(texts)
}

// path spells out the path that a call's arguments name, without cleaning it.
func (t thread) path(args *[6]uint64, where syscalls.PathArg) (string, bool) {
	name, ok := t.text(args[where.Name], unix.PathMax)
	if !ok {
		return "", false
	}
	folder := unix.AT_FDCWD
	if where.Folder != syscalls.None {
		folder = int(int32(args[where.Folder]))
	}
	return t.absolute(folder, name), true
}

func (t thread) absolute(folder int, name string) string {
	if path.IsAbs(name) {
		return name
	}
	link := "cwd"
	if folder != unix.AT_FDCWD {
		link = "fd/" + strconv.Itoa(folder)
	}
	return strings.TrimSuffix(t.link(link)+"/"+name, "/")
}

// own replaces a path through the thread's own /proc entry, which means
// nothing to the supervisor, by what it leads to.
func (t thread) own(file string) string {
	if rest, ok := strings.CutPrefix(file, "/dev/fd/"); ok {
		file = "/proc/self/fd/" + rest
	}
	rest, ok := strings.CutPrefix(file, "/proc/self/")
	if !ok {
		return file
	}
	link, tail, _ := strings.Cut(rest, "/")
	if link == "fd" {
		var number string
		number, tail, _ = strings.Cut(tail, "/")
		if _, err := strconv.Atoi(number); err != nil {
			return file
		}
		link += "/" + number
	} else if link != "exe" && link != "cwd" {
		return file
	}
	return path.Join(t.link(link), tail)
}
