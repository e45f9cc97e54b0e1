package content

import (
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

const (
	maxMetadata = 4 << 10
	maxDepth    = 64
	// A listing ends at either. The bytes are those of its paths and links.
	maxListed      = 100_000
	maxListedBytes = 16 << 20
)

func (c *call) stat() error { return c.replyWithEntry(http.StatusOK) }

func (c *call) replyWithEntry(status int) error {
	dir, name, err := c.openParent()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	e, err := describe(dir, name, c.path)
	if err != nil {
		return err
	}
	return reply(c, status, e)
}

func (c *call) update() error {
	var m metadata
	if err := json.NewDecoder(http.MaxBytesReader(c.w, c.r.Body, maxMetadata)).Decode(&m); err != nil {
		return refusal.New(http.StatusBadRequest, "send uid, gid and mode as whole numbers, in a JSON object of at most %d bytes", maxMetadata)
	}
	fd, st, err := c.openEntry()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := m.apply(fd, uint32(st.Mode), rawfs.Kind(&st) == unix.S_IFDIR); err != nil {
		return err
	}
	return c.replyWithEntry(http.StatusOK)
}

func (c *call) remove() error {
	if c.path == "/" {
		return refusal.New(http.StatusBadRequest, "a volume's top folder cannot be removed; remove its entries, or destroy the volume")
	}
	dir, name, err := c.openParent()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := c.ledger.RemoveAll(dir, name); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (c *call) makeFolder() error {
	m, force, err := c.options()
	if err != nil {
		return err
	}
	if force {
		err = c.makeFolders(c.path, m, m.Mode)
	} else {
		err = c.makeOneFolder(c.path, m)
	}
	if err != nil {
		return err
	}
	return c.replyWithEntry(http.StatusCreated)
}

// makeFolders makes those of a path that are missing, for the owner in m. Only the last gets mode.
func (c *call) makeFolders(folder string, m metadata, mode *uint32) error {
	fd, err := c.open(folder, unix.O_PATH|unix.O_DIRECTORY)
	switch {
	case err == nil:
		return unix.Close(fd)
	case errors.Is(err, unix.ENOTDIR):
		return refusal.New(http.StatusConflict, "%.200q: a file is where a folder should be; remove it", folder)
	case !errors.Is(err, unix.ENOENT) || folder == "/":
		return err
	}
	if err := c.makeFolders(path.Dir(folder), m, nil); err != nil {
		return err
	}
	m.Mode = mode
	if err := c.makeOneFolder(folder, m); !errors.Is(err, unix.EEXIST) { // another may have made it meanwhile
		return err
	}
	return nil
}

func (c *call) makeOneFolder(folder string, m metadata) error {
	if folder == "/" {
		return unix.EEXIST
	}
	dir, err := c.open(path.Dir(folder), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	name := path.Base(folder)
	return c.ledger.Make(dir, name, func() error {
		if err := unix.Mkdirat(dir, name, 0o700); err != nil {
			return err
		}
		fd, err := rawfs.Open(dir, name, unix.O_RDONLY|unix.O_DIRECTORY, rawfs.Beneath)
		if err == nil {
			err = m.apply(fd, 0o755, true)
			unix.Close(fd)
		}
		if err != nil {
			_ = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) // if it stays, a recount finds it
		}
		return err
	})
}

func (c *call) list() error {
	given, err := c.number("depth")
	if err != nil {
		return err
	}
	depth := max(valueOr(given, 1), 1)
	if depth > maxDepth {
		return refusal.New(http.StatusBadRequest, "depth can be at most %d", maxDepth)
	}
	dir, st, err := c.openEntry()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if rawfs.Kind(&st) != unix.S_IFDIR {
		return refusal.New(http.StatusBadRequest, "%.200q is a file; name a folder", c.path)
	}
	l := listing{entries: []entry{}}
	if err := l.add(dir, c.path, depth); err != nil {
		return err
	}
	return reply(c, http.StatusOK, l.entries)
}

// listing has each folder's entries by name, and right after a folder what is in that. It enters no link.
type listing struct {
	entries      []entry
	names, bytes int
}

func (l *listing) isFull() bool { return l.names > maxListed || l.bytes > maxListedBytes }

func (l *listing) add(dir int, shown string, depth uint32) error {
	var found []entry
	err := rawfs.ReadDir(dir, func(name rawfs.Entry) bool {
		e, err := describe(dir, name.Name, path.Join(shown, name.Name))
		if err == nil { // otherwise it has just been removed
			found = append(found, e)
		}
		l.names, l.bytes = l.names+1, l.bytes+len(e.Path)+len(e.Target)
		return !l.isFull()
	})
	if l.isFull() {
		return refusal.New(http.StatusBadRequest, "the listing is over %d entries or %d MiB of paths; list a smaller folder, or less deep",
			maxListed, maxListedBytes>>20)
	} else if err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b entry) int { return strings.Compare(a.Name, b.Name) })
	for _, e := range found {
		l.entries = append(l.entries, e)
		if depth == 1 || e.Type != typeFolder {
			continue
		}
		below, err := rawfs.Open(dir, e.Name, unix.O_RDONLY|unix.O_DIRECTORY, rawfs.Beneath)
		if err == nil {
			err = l.add(below, e.Path, depth-1)
			unix.Close(below)
		}
		if wasReplaced := errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP); err != nil && !wasReplaced {
			return err
		}
	}
	return nil
}
