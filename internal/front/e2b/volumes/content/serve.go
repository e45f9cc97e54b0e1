package content

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/wire/ledger"
)

const maxPath = unix.PathMax - 1

// call is one request to one volume.
type call struct {
	Folder
	w      http.ResponseWriter
	r      *http.Request
	query  url.Values
	ledger *ledger.Ledger
	// root is a descriptor of Source. path is clean, and starts with a slash, which stands for that.
	root int
	path string
}

var routes = map[string]func(*call) error{
	"GET path": (*call).stat, "PATCH path": (*call).update, "DELETE path": (*call).remove,
	"GET dir": (*call).list, "POST dir": (*call).makeFolder,
	"GET file": (*call).download, "PUT file": (*call).upload,
}

// Serve answers a request for /volumecontent/ID/resource, whose token the caller has
// checked. With an error it has written nothing. One for the client is a *refusal.Error.
func (f Folder) Serve(w http.ResponseWriter, r *http.Request, resource string) error {
	handle := routes[r.Method+" "+resource]
	if handle == nil && routes["GET "+resource] != nil {
		return refusal.New(http.StatusMethodNotAllowed, "a volume's %s takes no %.20s", resource, r.Method)
	} else if handle == nil {
		return refusal.New(http.StatusNotFound, "a volume has no route %.40q; use path, dir or file", resource)
	}
	c := &call{Folder: f, w: w, r: r, query: r.URL.Query()}
	name := c.query.Get("path")
	c.path = path.Clean("/" + name)
	if name == "" || len(c.path) > maxPath || strings.ContainsRune(name, 0) {
		return refusal.New(http.StatusBadRequest, "give a path of 1 to %d bytes", maxPath)
	}
	root, err := os.Open(f.Source())
	if errors.Is(err, fs.ErrNotExist) {
		return refusal.New(http.StatusNotFound, "the volume was not found")
	} else if err != nil {
		return err
	}
	defer root.Close()
	c.root = int(root.Fd())
	return withLedger(f.Ledger, f.Quota, func(l *ledger.Ledger) error {
		c.ledger = l
		return c.explain(handle(c))
	})
}

// errSpecial is for what is neither a file nor a folder.
const errSpecial = unix.ENXIO

var refusals = map[unix.Errno]refusal.Error{
	unix.ENOENT:       {Code: http.StatusNotFound, Message: "it or its folder was not found"},
	unix.ENOTDIR:      {Code: http.StatusNotFound, Message: "a file is where a folder should be"},
	unix.EEXIST:       {Code: http.StatusConflict, Message: "it exists already; remove it, or use force"},
	unix.EISDIR:       {Code: http.StatusConflict, Message: "it is a folder; name a file"},
	errSpecial:        {Code: http.StatusConflict, Message: "it is neither a file nor a folder"},
	unix.EXDEV:        {Code: http.StatusBadRequest, Message: "a link on the way is absolute, or leads out of the volume; name its target"},
	unix.ELOOP:        {Code: http.StatusBadRequest, Message: "there are too many links on the way; name their target"},
	unix.ENAMETOOLONG: {Code: http.StatusBadRequest, Message: "a name is over 255 bytes; shorten it"},
	unix.EMLINK:       {Code: http.StatusConflict, Message: "its folder has too many folders; use another"},
	unix.ENOSPC:       {Code: http.StatusInsufficientStorage, Message: "the volumes' quota or their disk is full; delete some files"},
	unix.EDQUOT:       {Code: http.StatusInsufficientStorage, Message: "the volumes' disk is full; delete some files"},
}

// explain turns the errors that a client can cause into refusals.
func (c *call) explain(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok {
		return err
	}
	if known, ok := refusals[errno]; ok {
		return refusal.New(known.Code, "%.200q: %s", c.path, known.Message)
	}
	return fmt.Errorf("%s of %.200q in %s: %w", c.r.Method, c.path, c.Dir, err)
}

// open follows only the links that stay in the volume.
func (c *call) open(name string, flags uint64) (int, error) {
	relative := strings.TrimPrefix(name, "/")
	if relative == "" {
		relative = "."
	}
	return rawfs.Open(c.root, relative, flags, unix.RESOLVE_BENEATH|unix.RESOLVE_NO_MAGICLINKS)
}

// openParent opens the folder that contains the path, and returns the name in it.
func (c *call) openParent() (dir int, name string, err error) {
	dir, err = c.open(path.Dir(c.path), unix.O_RDONLY|unix.O_DIRECTORY)
	if c.path == "/" {
		return dir, ".", err
	}
	return dir, path.Base(c.path), err
}

// openEntry opens the file or folder at the path for reading. Anything else is not opened, so a FIFO cannot block.
func (c *call) openEntry() (fd int, st unix.Statx_t, err error) {
	pinned, err := c.open(c.path, unix.O_PATH)
	if err != nil {
		return rawfs.None, st, err
	}
	defer unix.Close(pinned)
	if st, err = rawfs.Stat(pinned); err != nil {
		return rawfs.None, st, err
	}
	if kind := rawfs.Kind(&st); kind != unix.S_IFREG && kind != unix.S_IFDIR {
		return rawfs.None, st, errSpecial
	}
	fd, err = unix.Open(rawfs.ProcPath(pinned), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return fd, st, err
}

// number reads a parameter, which is nil if it is missing.
func (c *call) number(name string) (*uint32, error) {
	if !c.query.Has(name) {
		return nil, nil //nolint:nilnil // it is optional
	}
	value, err := strconv.ParseUint(c.query.Get(name), 10, 32)
	if err != nil {
		return nil, refusal.New(http.StatusBadRequest, "%s must be a whole number from 0 to 4294967295", name)
	}
	return new(uint32(value)), nil
}

// options reads the parameters of a route that makes something.
func (c *call) options() (m metadata, force bool, err error) {
	for name, field := range map[string]**uint32{"uid": &m.UID, "gid": &m.GID, "mode": &m.Mode} {
		if *field, err = c.number(name); err != nil {
			return m, false, err
		}
	}
	if !c.query.Has("force") {
		return m, false, nil
	}
	if force, err = strconv.ParseBool(c.query.Get("force")); err != nil {
		return m, false, refusal.New(http.StatusBadRequest, "force must be true or false")
	}
	return m, force, nil
}

func reply[T any](c *call, status int, body T) error {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	_ = json.NewEncoder(c.w).Encode(body) // it fails only for a client that is gone
	return nil
}
