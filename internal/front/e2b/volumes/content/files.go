package content

import (
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/wire/ledger"
)

func (c *call) download() error {
	fd, st, err := c.openEntry()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if rawfs.Kind(&st) == unix.S_IFDIR {
		return unix.EISDIR
	}
	unpin, err := c.ledger.Pin(fd)
	if err != nil {
		return err
	}
	defer unpin()
	c.w.Header().Set("Content-Type", "application/octet-stream")
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	http.ServeContent(c.w, c.r, "", time.Time{}, rawfs.File(fd).Content())
	return nil
}

const (
	// uploadStep is how much of an upload is charged and written at a time.
	uploadStep = 1 << 20
	// maxDrained is how much of a refused upload is read. A client that is cut off while it sends may never see the reason.
	maxDrained = 64 << 20
)

func (c *call) upload() error {
	err := c.receive()
	if err != nil {
		_, _ = io.CopyN(io.Discard, c.r.Body, maxDrained)
		return err
	}
	return c.replyWithEntry(http.StatusCreated)
}

// receive writes the file where no sandbox sees it, and gives it its name once it is whole.
func (c *call) receive() error {
	m, force, err := c.options()
	if err != nil {
		return err
	}
	if err := c.checkUpload(force, &m); err != nil {
		return err
	}
	uploads, err := os.Open(filepath.Join(c.Dir, uploadsName))
	if err != nil {
		return err
	}
	defer uploads.Close()
	d := &draft{ledger: c.ledger, dir: int(uploads.Fd()), name: rand.Text()}
	if err := d.create(); err != nil {
		return err
	}
	defer d.close()
	if err := d.fill(c.r.Body); err != nil {
		return err
	}
	if err := errors.Join(m.apply(d.fd, 0o644, false), unix.Fsync(d.fd)); err != nil {
		return err
	}
	flags := uint(unix.RENAME_NOREPLACE)
	if force {
		flags = 0
		if err := c.makeFolders(path.Dir(c.path), m, nil); err != nil {
			return err
		}
	}
	dir, name, err := c.openParent()
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := c.ledger.Rename(d.dir, d.name, dir, name, flags); err != nil {
		return err
	}
	return unix.Fsync(dir)
}

// checkUpload refuses early what is bound to fail. It fills in m from a file that is to be replaced.
func (c *call) checkUpload(force bool, m *metadata) error {
	var old entry
	dir, name, err := c.openParent()
	if err == nil {
		old, err = describe(dir, name, c.path)
		unix.Close(dir)
	} else if !force {
		return err
	}
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
	case err != nil:
		return err
	case old.Type == typeFolder:
		return unix.EISDIR
	case !force:
		return unix.EEXIST
	case old.Type == "file":
		*m = metadata{new(valueOr(m.UID, old.UID)), new(valueOr(m.GID, old.GID)), new(valueOr(m.Mode, old.Mode))}
	}
	used, err := c.ledger.Used()
	if err == nil && c.r.ContentLength > c.Quota-used {
		return unix.ENOSPC
	}
	return err
}

// draft is an upload's file. Its pin tells a recount that it is still being written.
type draft struct {
	ledger  *ledger.Ledger
	dir, fd int
	name    string
	unpin   func()
}

func (d *draft) create() error {
	return d.ledger.Make(d.dir, d.name, func() (err error) {
		if d.fd, err = unix.Openat(d.dir, d.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600); err != nil {
			return err
		}
		if d.unpin, err = d.ledger.Pin(d.fd); err != nil {
			unix.Close(d.fd)
		}
		return err
	})
}

func (d *draft) Write(data []byte) (n int, err error) {
	err = d.ledger.Write(d.fd, func(now int64) int64 { return now + int64(len(data)) }, func() error {
		for n < len(data) {
			more, err := unix.Write(d.fd, data[n:])
			if err != nil {
				return err
			}
			n += more
		}
		return nil
	})
	return n, err
}

func (d *draft) fill(body io.Reader) error {
	buffered := bufio.NewWriterSize(d, uploadStep)
	_, err := io.Copy(struct{ io.Writer }{buffered}, body)
	// A writer's error stays, so if the flush succeeds, the fault was the reader's.
	if failed := buffered.Flush(); failed != nil {
		return failed
	} else if err != nil {
		return refusal.New(http.StatusBadRequest, "the upload was cut short, and nothing was changed; send it again")
	}
	return nil
}

// close removes the draft, unless it has been given its name.
func (d *draft) close() {
	_ = d.ledger.Unlink(d.dir, d.name, 0) // if it stays, a recount removes it
	d.unpin()
	unix.Close(d.fd)
}
