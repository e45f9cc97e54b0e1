package host

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's limit on symbolic links in one path.
const maxLinks = 40

// disk reads the host's files. It remembers what it has seen, since most paths
// of a plan share their first folders.
type disk struct {
	root  string // put before every path; empty but in tests of other layouts
	nodes map[string]node
}

// node is what lstat says of a path. The zero value is a missing file.
type node struct {
	mode   uint32
	size   int64
	target string // of a symbolic link
}

func (n node) exists() bool    { return n.mode != 0 }
func (n node) isDir() bool     { return n.mode&unix.S_IFMT == unix.S_IFDIR }
func (n node) isFile() bool    { return n.mode&unix.S_IFMT == unix.S_IFREG }
func (n node) isProgram() bool { return n.isFile() && n.mode&0o111 != 0 }
func (n node) isPublic() bool  { return n.mode&0o004 != 0 }

func (d *disk) lstat(p string) node {
	n, ok := d.nodes[p]
	if ok {
		return n
	}
	var st unix.Stat_t
	if unix.Lstat(d.root+p, &st) == nil {
		n = node{mode: st.Mode, size: st.Size}
		if st.Mode&unix.S_IFMT == unix.S_IFLNK {
			n.target, _ = os.Readlink(d.root + p)
		}
	}
	d.nodes[p] = n
	return n
}

// place is where a path leads.
type place struct {
	node
	real  string   // free of symbolic links; empty if nothing is there
	links []string // the links on the way, each at its own real path
}

func (d *disk) resolve(p string) place {
	if !path.IsAbs(p) {
		return place{}
	}
	at, links := "/", []string(nil)
	for p != "" {
		var name string
		if name, p, _ = strings.Cut(p, "/"); name == "" {
			continue
		}
		next := path.Join(at, name)
		switch n := d.lstat(next); {
		case !n.exists(), len(links) > maxLinks:
			return place{}
		case n.target == "":
			at = next
		default:
			links = append(links, next)
			p = n.target + "/" + p
			if path.IsAbs(n.target) {
				at = "/"
			}
		}
	}
	return place{node: d.lstat(at), real: at, links: links}
}

func (d *disk) has(dir, name string) bool { return d.resolve(dir + "/" + name).exists() }

// maxEntries bounds what is read of one folder.
const maxEntries = 4096

// list returns a folder's entries in order of name.
func (d *disk) list(dir string) []fs.DirEntry {
	at := d.resolve(dir)
	if !at.isDir() {
		return nil
	}
	f, err := d.open(at.real)
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(maxEntries)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries
}

// open avoids os.Open, which spends five more system calls on the poller.
func (d *disk) open(p string) (*os.File, error) {
	fd, err := unix.Open(d.root+p, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), d.root+p), nil
}

// read returns a regular file of at most maxCopy bytes.
func (d *disk) read(at place) ([]byte, bool) {
	if !at.isFile() || at.size > maxCopy {
		return nil, false
	}
	f, err := d.open(at.real)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	data := make([]byte, at.size)
	_, err = f.ReadAt(data, 0)
	return data, err == nil
}

// glob expands the wildcards of pattern under dir. Names without a wildcard are
// returned whether or not they exist.
func (d *disk) glob(dir, pattern string) []string {
	if !strings.Contains(pattern, "*") {
		return []string{path.Join(dir, pattern)}
	}
	first, rest, _ := strings.Cut(pattern, "/")
	if !strings.Contains(first, "*") {
		return d.glob(dir+"/"+first, rest)
	}
	var found []string
	for _, entry := range d.list(dir) {
		if ok, _ := path.Match(first, entry.Name()); ok {
			found = append(found, d.glob(dir+"/"+entry.Name(), rest)...)
		}
	}
	return found
}

// within reports whether p is dir or lies under it. Nothing is within "".
func within(p, dir string) bool {
	return dir != "" && strings.HasPrefix(p, dir) && (len(p) == len(dir) || p[len(dir)] == '/' || dir == "/")
}

func withinAny(p string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return within(p, dir) })
}
