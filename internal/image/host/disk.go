package host

import (
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// disk reads the host's files. It remembers what it has seen, since most paths
// of a plan share their first folders.
type disk struct {
	root   string // put before every path; empty but in tests of other layouts
	nodes  map[string]node
	listed map[string][]string // folders that were read to their end
	buffer [8 << 10]byte
}

func newDisk(root string) *disk {
	return &disk{root: root, nodes: make(map[string]node, 256), listed: map[string][]string{}}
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
	if ok || d.knownMissing(p) {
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
	// Only real paths are remembered, so a known one needs no walk.
	if cut := strings.LastIndexByte(p, '/'); cut > 0 && d.nodes[p[:cut]].isDir() {
		at, p = p[:cut], p[cut+1:]
	}
	for p != "" {
		var name string
		if name, p, _ = strings.Cut(p, "/"); name == "" {
			continue
		}
		next := strings.TrimSuffix(at, "/") + "/" + name
		if name == "." || name == ".." {
			next = path.Clean(next)
		}
		switch n := d.lstat(next); {
		case !n.exists(), len(links) > subpath.MaxLinks:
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

// list returns the sorted names in a folder. Here and in read, going without
// os.File halves the system calls.
func (d *disk) list(dir string) []string {
	at := d.resolve(dir)
	if names, ok := d.listed[at.real]; ok || !at.isDir() {
		return names
	}
	fd, err := d.open(at.real)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var names []string
	for len(names) < maxEntries {
		n, err := unix.Getdents(fd, d.buffer[:])
		if err != nil {
			break
		}
		if n == 0 {
			d.listed[at.real] = names
			break
		}
		_, _, names = unix.ParseDirent(d.buffer[:n], -1, names)
	}
	slices.Sort(names)
	return names
}

// knownMissing reports whether a listing has shown that p does not exist.
func (d *disk) knownMissing(p string) bool {
	cut := strings.LastIndexByte(p, '/')
	names, listed := d.listed[p[:cut]]
	_, found := slices.BinarySearch(names, p[cut+1:])
	return listed && !found
}

func (d *disk) open(p string) (int, error) {
	return unix.Open(d.root+p, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// read returns a regular file of at most maxCopy bytes.
func (d *disk) read(at place) ([]byte, bool) {
	if !at.isFile() || at.size > maxCopy {
		return nil, false
	}
	fd, err := d.open(at.real)
	if err != nil {
		return nil, false
	}
	defer unix.Close(fd)
	data := make([]byte, at.size)
	n, err := unix.Read(fd, data)
	return data, err == nil && n == len(data)
}

// glob expands the wildcards of pattern under dir. Names without a wildcard are
// returned whether or not they exist.
func (d *disk) glob(dir, pattern string) []string {
	if !strings.Contains(pattern, "*") {
		return []string{path.Join(dir, pattern)}
	}
	first, rest, _ := strings.Cut(pattern, "/")
	if !strings.Contains(first, "*") {
		return d.glob(path.Join(dir, first), rest)
	}
	var found []string
	for _, entry := range d.list(dir) {
		if ok, _ := path.Match(first, entry); ok {
			found = append(found, d.glob(dir+"/"+entry, rest)...)
		}
	}
	return found
}

// within reports whether p is dir or lies under it. Nothing is within "".
func within(p, dir string) bool { return dir != "" && subpath.Within(p, dir) }

func withinAny(p string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return within(p, dir) })
}
