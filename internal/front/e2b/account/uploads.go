package account

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

const (
	// An upload that no build has asked for is kept for uploadLife, or when room is short for neededFor.
	uploadLife, neededFor = 7 * 24 * time.Hour, waitingLife
	// leastUpload is what an upload counts as, however small it is.
	leastUpload = 64 << 10
)

// UploadsDir has each upload under its hash.
func (a Account) UploadsDir() string { return a.Path("uploads") }

// UseUpload reports whether the key has an upload, which is then kept for longer. The hash has passed templates.IsFilesHash.
func (a Account) UseUpload(hash string) bool {
	return os.Chtimes(a.Path("uploads", hash), time.Time{}, time.Now()) == nil
}

// ticket lets whoever has it make one upload for a key.
type ticket struct {
	Owner, Hash string
	Expires     time.Time
}

// UploadToken is for a request that carries no key.
func (a Account) UploadToken(hash string) string {
	data, _ := json.Marshal(ticket{a.owner, hash, time.Now().Add(waitingLife)}) // strings and a time always encode
	return base64.RawURLEncoding.EncodeToString(a.store.Key.Seal("upload", data))
}

// OpenUploadToken returns the key's id and the hash that a token is for.
func (s Store) OpenUploadToken(token string) (owner, hash string, ok bool) {
	data, err := base64.RawURLEncoding.DecodeString(token)
	if err == nil {
		data, err = s.Key.Open("upload", data)
	}
	var t ticket
	ok = err == nil && json.Unmarshal(data, &t) == nil && time.Now().Before(t.Expires)
	return t.Owner, t.Hash, ok
}

// ErrNoRoom is an upload that does not fit.
var ErrNoRoom = errors.New("there is no room for the upload")

// Upload stores size bytes under a hash, all or nothing. With all other uploads it may take room bytes.
func (a Account) Upload(hash string, body io.Reader, size, room int64) error {
	partial, err := a.reserve(size, room)
	if err != nil {
		return err
	}
	defer partial.Close()
	defer os.Remove(partial.Name())
	if n, err := io.CopyN(partial, body, size); err != nil {
		if _, ours := errors.AsType[*os.PathError](err); ours {
			return err
		}
		return refusal.New(http.StatusBadRequest, "the upload broke off after %d of its %d bytes; send it again", n, size)
	}
	if err := partial.Sync(); err != nil {
		return err
	}
	if err := os.Rename(partial.Name(), a.Path("uploads", hash)); err != nil {
		return err
	}
	return atomicfile.Sync(a.UploadsDir())
}

// reserve makes a locked file that has its full size from the start, so that other uploads count it.
func (a Account) reserve(size, room int64) (partial *filelock.File, err error) {
	err = a.locked(func() error {
		used, err := a.UploadBytes()
		if err = errors.Join(err, os.MkdirAll(a.UploadsDir(), 0o700)); err != nil {
			return err
		} else if used+max(size, leastUpload) > room {
			return ErrNoRoom
		}
		if partial, err = filelock.Open(a.Path("uploads", newID()), os.O_RDWR|os.O_CREATE|os.O_EXCL); err != nil {
			return err
		}
		if err = errors.Join(partial.LockByte(0, false), partial.Truncate(size)); err != nil {
			partial.Close()
		}
		return err
	})
	return partial, err
}

// UploadBytes counts those that are under way too.
func (a Account) UploadBytes() (total int64, err error) {
	names, err := namesIn(a.UploadsDir())
	for _, name := range names {
		if info, err := os.Lstat(a.Path("uploads", name)); err == nil {
			total += max(info.Size(), leastUpload)
		}
	}
	return total, err
}

// TidyUploads removes those that broke off, and the old ones.
func (a Account) TidyUploads(tight bool) error {
	life := uploadLife
	if tight {
		life = neededFor
	}
	return a.locked(func() error {
		names, err := namesIn(a.UploadsDir())
		for _, name := range names {
			if a.isUnwanted(name, life) {
				err = errors.Join(err, ignoreMissing(os.Remove(a.Path("uploads", name))))
			}
		}
		return err
	})
}

func (a Account) isUnwanted(upload string, life time.Duration) bool {
	file, err := filelock.Open(a.Path("uploads", upload), os.O_RDWR)
	if err != nil {
		return false
	}
	defer file.Close()
	if !templates.IsFilesHash(upload) {
		locked, err := file.ByteIsLocked(0)
		return err == nil && !locked
	}
	info, err := file.Stat()
	return err == nil && time.Since(info.ModTime()) > life
}
