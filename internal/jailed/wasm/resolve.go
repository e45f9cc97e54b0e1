package wasm

import (
	"io/fs"
	"path"
	"strings"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// resolve gives the absolute path, free of links, that a name leads to. Its last
// step need not exist. With an error, the path is where the name was heading.
func (v *view) resolve(name string, follow bool) (string, wasi.Errno) {
	if len(name) >= unix.PathMax {
		return "/" + name[:unix.PathMax], wasi.ENAMETOOLONG
	}
	links := 0
	return v.walk("/", name, follow, &links)
}

func (v *view) walk(at, rest string, follow bool, links *int) (string, wasi.Errno) {
	for more := true; more; {
		var step string
		step, rest, more = strings.Cut(rest, "/")
		if at = path.Join(at, step); step == "" || step == "." || step == ".." {
			continue
		}
		info, errno := v.root.Lstat(at)
		if errno == 0 && info.Mode&fs.ModeSymlink != 0 && (more || follow) {
			at, errno = v.follow(at, links)
			if errno != 0 {
				return path.Join(at, rest), errno
			}
			info, errno = v.root.Lstat(at)
		}
		if errno == 0 && more && !info.Mode.IsDir() {
			errno = wasi.ENOTDIR
		}
		if errno != 0 && (more || errno != wasi.ENOENT) {
			return path.Join(at, rest), errno
		}
	}
	return at, 0
}

// follow resolves a link. One that would leave a shared folder leads nowhere.
func (v *view) follow(link string, links *int) (string, wasi.Errno) {
	text, errno := v.root.Readlink(link)
	if *links++; *links > subpath.MaxLinks {
		errno = wasi.ELOOP
	}
	if errno != 0 {
		return link, errno
	}
	from := path.Dir(link)
	if path.IsAbs(text) {
		from = "/"
	}
	to, errno := v.walk(from, text, true, links)
	// Shares may lie in one another, and it is enough to stay in one that contains the link.
	shared, stays := false, false
	for _, sh := range v.shares {
		if !sh.Private && subpath.Within(link, sh.Target) {
			shared, stays = true, stays || subpath.Within(to, sh.Target)
		}
	}
	if shared && !stays {
		errno = wasi.ENOENT
	}
	return to, errno
}

// shareOf gives the innermost share that contains a path, or nil.
func (v *view) shareOf(name string) (found *wall.Share) {
	for i := range v.shares {
		if sh := &v.shares[i]; subpath.Within(name, sh.Target) && (found == nil || len(sh.Target) > len(found.Target)) {
			found = sh
		}
	}
	return found
}
