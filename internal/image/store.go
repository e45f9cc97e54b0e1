package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// The store is the folder images/ of the state folder:
//
//	names.json          which digest each name stands for
//	sha256/HEX/root/    an image's files, which never change
//	sha256/HEX/image.json
//	work/…              images being made or removed
//	pulls/XX            locks, so that one process downloads and others wait
//
// Locks are flocks of folders, and end with their process. That of images/
// guards every change to names.json, sha256/ and the list of work/. A run shares
// the lock of its image, and a folder in work/ is locked by its owner.
const formatVersion = 1

// Errors that callers tell apart.
var (
	ErrNotFound = errors.New("no such image")
	ErrInUse    = errors.New("a run is using it")
)

// Store keeps a user's images. Many processes may use it at once.
type Store struct {
	state  *store.Store
	limits unpack.Limits
}

// NewStore returns the images of a state folder.
func NewStore(state *store.Store) *Store {
	return &Store{state: state, limits: unpack.Limits{Bytes: 64 << 30, Entries: 2_000_000, KeepFree: 256 << 20}}
}

// Info describes a stored image.
type Info struct {
	V      int    `json:"v"`
	Digest string `json:"digest"`
	// Names is filled in by List. An image has none once its last name has
	// moved to another.
	Names  []string  `json:"names,omitempty"`
	Origin string    `json:"origin"` // pull, import or commit
	Parent string    `json:"parent,omitempty"`
	Added  time.Time `json:"added"`
	Size   int64     `json:"size"`
	Env    []string  `json:"env,omitempty"`
	Dir    string    `json:"dir,omitempty"`
}

type nameIndex struct {
	V     int               `json:"v"`
	Names map[string]string `json:"names"`
}

func (s *Store) path(elem ...string) string { return s.state.Path("images", filepath.Join(elem...)) }

func (s *Store) dirOf(digest string) string {
	return s.path("sha256", strings.TrimPrefix(digest, digestPrefix))
}

func readVersioned[T any](file string) (value T, err error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return value, err
	}
	var format struct{ V int }
	if err = json.Unmarshal(data, &format); err == nil && format.V != formatVersion {
		return value, fmt.Errorf("%s has format %d, and this glassroom reads %d; use the version that wrote it",
			file, format.V, formatVersion)
	}
	if err = cmp.Or(err, json.Unmarshal(data, &value)); err != nil {
		return value, fmt.Errorf("%s is damaged (%w); delete it", file, err)
	}
	return value, nil
}

func writeJSON[T any](file string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return store.WriteFile(file, append(data, '\n'))
}

func (s *Store) names() (map[string]string, error) {
	index, err := readVersioned[nameIndex](s.path("names.json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if index.Names == nil {
		return map[string]string{}, nil
	}
	maps.DeleteFunc(index.Names, func(_, digest string) bool { return !isDigest(digest) })
	return index.Names, nil
}

func (s *Store) saveNames(names map[string]string) error {
	return writeJSON(s.path("names.json"), nameIndex{V: formatVersion, Names: names})
}

func (s *Store) digests() ([]string, error) {
	entries, err := os.ReadDir(s.path("sha256"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var digests []string
	for _, entry := range entries {
		if digest := digestPrefix + entry.Name(); isDigest(digest) {
			digests = append(digests, digest)
		}
	}
	return digests, nil
}

// find turns a name, a digest or a digest's start into a digest. Short is the
// store's spelling of the name, if it was one.
func (s *Store) find(text string, names map[string]string) (digest, short string, err error) {
	hex, marked := strings.CutPrefix(text, digestPrefix)
	if !marked {
		if _, short, err = parseName(text); err != nil || names[short] != "" {
			return names[short], short, err
		}
	}
	if len(hex) >= ShortDigest && isHex(hex) {
		digests, err := s.digests()
		if err != nil {
			return "", "", err
		}
		digests = slices.DeleteFunc(digests, func(d string) bool { return !strings.HasPrefix(d, digestPrefix+hex) })
		if len(digests) > 1 {
			return "", "", fmt.Errorf("several images begin with %s; give the whole digest", hex)
		} else if len(digests) == 1 {
			return digests[0], "", nil
		}
	}
	return "", "", notFound(text)
}

// Digest gives the digest of a stored image. It never pulls.
func (s *Store) Digest(text string) (string, error) {
	names, err := s.names()
	if err != nil {
		return "", err
	}
	digest, _, err := s.find(text, names)
	return digest, err
}

func notFound(text string) error {
	return fmt.Errorf("%w: %.200s; `glassroom image ls` lists them", ErrNotFound, text)
}

// lockedImage is an image that cannot be removed until release is called.
type lockedImage struct {
	Info
	root    string
	release func()
}

func (s *Store) lockImage(ctx context.Context, text string) (*lockedImage, error) {
	digest, err := s.Digest(text)
	if err != nil {
		return nil, err
	}
	dir := s.dirOf(digest)
	lock, err := filelock.WaitShared(ctx, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notFound(text)
	} else if err != nil {
		return nil, err
	}
	info, err := readVersioned[Info](filepath.Join(dir, "image.json"))
	if err != nil {
		lock.Close()
		return nil, err
	}
	return &lockedImage{Info: info, root: filepath.Join(dir, "root"), release: func() { lock.Close() }}, nil
}

// List returns the stored images, newest first.
func (s *Store) List() ([]Info, error) {
	names, err := s.names()
	if err != nil {
		return nil, err
	}
	digests, err := s.digests()
	images := []Info{}
	for _, digest := range digests {
		info, err := readVersioned[Info](filepath.Join(s.dirOf(digest), "image.json"))
		if errors.Is(err, fs.ErrNotExist) {
			continue // removed meanwhile
		} else if err != nil {
			return nil, err
		}
		info.Names = namesOf(digest, names)
		images = append(images, info)
	}
	slices.SortFunc(images, func(a, b Info) int { return b.Added.Compare(a.Added) })
	return images, err
}

func namesOf(digest string, names map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(names)), func(name string) bool { return names[name] != digest })
}

// Remove takes a name away, and the image with its last name. A digest removes
// the image with all its names. An image that a run is using is refused.
func (s *Store) Remove(ctx context.Context, text string) error {
	work, err := s.newWork(ctx)
	if err != nil {
		return err
	}
	defer work.discard()
	return s.change(ctx, func(names map[string]string) error {
		digest, short, err := s.find(text, names)
		if err != nil {
			return err
		}
		if short != "" && len(namesOf(digest, names)) > 1 {
			delete(names, short)
			return nil
		}
		lock, err := filelock.Try(s.dirOf(digest), os.O_RDONLY)
		if errors.Is(err, filelock.ErrBusy) {
			return fmt.Errorf("remove %s: %w; wait for that run, or find it with `glassroom ls` and kill it", text, ErrInUse)
		} else if err == nil {
			defer lock.Close()
			err = os.Rename(s.dirOf(digest), filepath.Join(work.dir, "removed"))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		maps.DeleteFunc(names, func(_, named string) bool { return named == digest })
		return nil
	})
}

// change runs edit under the store's lock, and saves the names as it leaves them.
func (s *Store) change(ctx context.Context, edit func(names map[string]string) error) error {
	lock, err := filelock.Wait(ctx, s.path(), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer lock.Close()
	names, err := s.names()
	if err != nil {
		return err
	}
	if err := edit(names); err != nil {
		return err
	}
	return s.saveNames(names)
}
