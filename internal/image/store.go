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

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// The store is the folder images/ of the state folder:
//
//	names.json              which digest each name stands for
//	sha256/HEX/image.json   an image's record
//	sha256/HEX/blobs/HEX    its manifest, configuration and layers
//	sha256/HEX/root/        its files, if it was stored in format 1
//	blobs/HEX               one more hard link to each blob, by which it is found and shared
//	downloads/              the layers of pulls that have not finished
//	roots/HEX/root/         a stack of layers, unpacked; it can be made again
//	steps/HEX               the image that a build's cache key stands for
//	mounts/HEX/             a cache mount of builds, while no step has it
//	work/…                  what is being made or removed
//	pulls/XX                locks, so that one process unpacks and others wait
//
// Whoever needs a blob has a hard link to it, so no removal can take it away,
// and a blob with one link is garbage. No blob is ever linked into a root.
//
// Locks are flocks, and end with their process. That of images/ guards every
// change to names.json and sha256/, the removal of roots, and the list of work/.
// A run shares the locks of its image and its root, and a folder in work/ is
// locked by its owner.
const (
	namesVersion = 1
	imageVersion = 2
	rootVersion  = 1
	stepVersion  = 1
)

// Errors that callers tell apart.
var (
	ErrNotFound = errors.New("no such image")
	ErrInUse    = errors.New("a run is using it")
	ErrTooLarge = errors.New("the download is too large")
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
	Origin string    `json:"origin"` // pull, import, commit or build
	Parent string    `json:"parent,omitempty"`
	Added  time.Time `json:"added"`
	// Size is that of the image's files. Until they are unpacked it is that of its layers.
	Size int64    `json:"size"`
	Env  []string `json:"env,omitempty"`
	Dir  string   `json:"dir,omitempty"`
	// Config has the entry point, command, user, volumes, ports and labels. An
	// image that was stored in format 1 has only Env and WorkingDir.
	Config v1.Config `json:"config"`
}

type nameIndex struct {
	V     int               `json:"v"`
	Names map[string]string `json:"names"`
}

func (s *Store) path(elem ...string) string { return s.state.Path("images", filepath.Join(elem...)) }

func (s *Store) dirOf(digest string) string {
	return s.path("sha256", strings.TrimPrefix(digest, digestPrefix))
}

// readVersioned reads a file whose format is from 1 to newest.
func readVersioned[T any](file string, newest int) (value T, err error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return value, err
	}
	var format struct{ V int }
	if err = json.Unmarshal(data, &format); err == nil && (format.V < 1 || format.V > newest) {
		return value, fmt.Errorf("%s has format %d, and this glassroom reads %d; use the version that wrote it",
			file, format.V, newest)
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
	index, err := readVersioned[nameIndex](s.path("names.json"), namesVersion)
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
	data, err := json.Marshal(nameIndex{V: namesVersion, Names: names})
	if err != nil {
		return err
	}
	return atomicfile.Options{TempSuffix: ".new", NoSync: true}.Write(s.path("names.json"), append(data, '\n'))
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
		if repository, pin, pinned := strings.Cut(short, "@"); pinned {
			digest, err = s.findDocument(text, pin, imagesOf(repository, names))
			return digest, "", err
		}
	}
	if len(hex) >= ShortDigest && isHex(hex) {
		digests, err := s.digests()
		if err != nil {
			return "", "", err
		}
		matches := slices.DeleteFunc(slices.Clone(digests), func(d string) bool { return !strings.HasPrefix(d, digestPrefix+hex) })
		switch {
		case len(matches) > 1:
			return "", "", fmt.Errorf("several images begin with %s; give the whole digest", hex)
		case len(matches) == 1:
			return matches[0], "", nil
		case len(hex) == digestLength:
			digest, err = s.findDocument(text, digestPrefix+hex, digests)
			return digest, "", err
		}
	}
	return "", "", notFound(text)
}

// findDocument returns the first of some images that has a manifest or an index with this digest.
func (s *Store) findDocument(text, digest string, images []string) (string, error) {
	for _, image := range images {
		r, err := s.readRecord(image)
		if err == nil && slices.ContainsFunc(r.documents(), func(d v1.Descriptor) bool { return d.Digest.String() == digest }) {
			return image, nil
		}
	}
	return "", notFound(text)
}

// imagesOf returns the images that have a name in a repository.
func imagesOf(repository string, names map[string]string) (digests []string) {
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if repositoryOf(name) == repository {
			digests = append(digests, names[name])
		}
	}
	return digests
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
	parts
	root    string // set by addRoot
	release func()
}

func (s *Store) lockImage(ctx context.Context, text string) (*lockedImage, error) {
	digest, err := s.Digest(text)
	if err != nil {
		return nil, err
	}
	lock, err := filelock.WaitShared(ctx, s.dirOf(digest))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notFound(text)
	} else if err != nil {
		return nil, err
	}
	r, err := s.readRecord(digest)
	if err != nil {
		lock.Close()
		return nil, err
	}
	return &lockedImage{Info: r.Info, parts: r.parts, release: func() { lock.Close() }}, nil
}

// List returns the stored images, newest first, without the steps of builds.
func (s *Store) List() ([]Info, error) {
	names, err := s.names()
	if err != nil {
		return nil, err
	}
	records, err := s.records()
	if err != nil {
		return nil, err
	}
	images := []Info{}
	for _, r := range records {
		if !r.Step {
			images = append(images, s.describe(r, namesOf(r.Digest, names)...))
		}
	}
	slices.SortFunc(images, func(a, b Info) int { return b.Added.Compare(a.Added) })
	return images, nil
}

func namesOf(digest string, names map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(names)), func(name string) bool { return names[name] != digest })
}

// Tag gives a stored image a name, which another image may lose.
func (s *Store) Tag(ctx context.Context, digest, name string) error {
	name, err := parseNewName(name)
	if err != nil {
		return err
	}
	img, err := s.lockImage(ctx, digest)
	if err != nil {
		return err
	}
	defer img.release()
	return s.name(ctx, img.Digest, publication{name: name}, func() error {
		r, err := s.readRecord(img.Digest)
		if err != nil || !r.Step {
			return err
		}
		r.Step = false
		return r.write(s.dirOf(r.Digest))
	})
}

// name runs prepare under the store's lock, and then names an image, unless p has no name.
func (s *Store) name(ctx context.Context, digest string, p publication, prepare func() error) error {
	name, moved := p.name, false
	err := s.change(ctx, func(names map[string]string) error {
		if moved = name != "" && names[name] != digest && (names[name] == "" || !p.keepName); moved {
			names[name] = digest
		}
		return prepare()
	})
	if err == nil && moved {
		_ = s.sweep(ctx) // the image is there all the same, and the next sweep tries again
	}
	return err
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
