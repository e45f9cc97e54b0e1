// Package snapshot is a saved sandbox on disk: a manifest, the root's changes as
// a tar archive, and gVisor's state. It runs on the host. A sandbox wrote the
// last two, so the host only counts their bytes and hands them to a jail.
package snapshot

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/dns"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Version is that of the folder's format.
const Version = 1

// The files in a snapshot's folder.
const (
	ManifestName = "snapshot.json"
	FilesName    = "files.tar"
)

// MemoryNames are those of the memory's parts.
func MemoryNames() [wall.MemoryParts]string { return [...]string{"state", "pages.index", "pages"} }

// ErrMemory is for saved memory that fits, yet could not be brought back to life.
var ErrMemory = errors.New("its memory could not be loaded, though its files may still be restored alone")

const maxManifest = 16 << 20

// Manifest is what the host knew of a sandbox when it was saved.
type Manifest struct {
	Run   string    `json:"run"`
	Taken time.Time `json:"taken"`
	// Program and Walls are digests of the executable and of the settings that the
	// memory contains. It can be loaded only where both are the same.
	Program string `json:"program"`
	Walls   string `json:"walls"`
	// Generation counts the restores that the memory has been through.
	Generation  int                     `json:"generation"`
	FilesBytes  int64                   `json:"files_bytes"`
	MemoryBytes [wall.MemoryParts]int64 `json:"memory_bytes"`
	// Mapped must be unchanged too.
	Mapped []wall.Mapped `json:"mapped,omitempty"`

	// Lineage is shared by a sandbox and all that are restored from it. With the
	// host's key it gives the key of their CA, whose certificate is Root.
	Lineage string               `json:"lineage"`
	Root    []byte               `json:"root,omitempty"`
	Names   dns.Saved            `json:"names,omitzero"`
	Secrets secrets.Placeholders `json:"secrets,omitzero"`
	// Programs is what each process last executed.
	Programs map[int]string `json:"programs,omitempty"`
}

type envelope struct {
	Version  int             `json:"version"`
	MAC      []byte          `json:"mac"`
	Manifest json.RawMessage `json:"manifest"`
}

func encode(m *Manifest, key Key) ([]byte, error) {
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(envelope{Version: Version, MAC: key.sign(body), Manifest: body})
	if len(encoded) > maxManifest {
		return nil, fmt.Errorf("its manifest is over %d bytes", maxManifest)
	}
	return encoded, err
}

func decode(encoded []byte, key Key) (m Manifest, err error) {
	var e envelope
	switch {
	case len(encoded) > maxManifest || json.Unmarshal(encoded, &e) != nil:
		return m, errors.New(ManifestName + " is damaged")
	case e.Version != Version:
		return m, fmt.Errorf("it has format %d, and this Glassroom reads format %d", e.Version, Version)
	case !hmac.Equal(e.MAC, key.sign(e.Manifest)):
		return m, errors.New(ManifestName + " has been changed, or was not made with this state folder's keys/snapshot.key")
	}
	return m, json.Unmarshal(e.Manifest, &m)
}

// Snapshot is a folder whose manifest this host made.
type Snapshot struct {
	Manifest
	dir string
}

// Open reads and checks the manifest.
func Open(dir string, key Key) (*Snapshot, error) {
	s := &Snapshot{dir: dir}
	f, _, err := s.open(ManifestName)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	encoded, err := io.ReadAll(io.LimitReader(f, maxManifest+1))
	if err != nil {
		return nil, err
	}
	if s.Manifest, err = decode(encoded, key); err != nil {
		return nil, fmt.Errorf("%w; tar can still read its %s", err, FilesName)
	}
	return s, nil
}

// Files opens the archive of the root's changes.
func (s *Snapshot) Files() (*os.File, error) { return s.part(FilesName, s.FilesBytes) }

// Memory opens gVisor's state.
func (s *Snapshot) Memory() (parts []*os.File, err error) {
	for i, name := range MemoryNames() {
		f, err := s.part(name, s.MemoryBytes[i])
		if err != nil {
			for _, f := range parts {
				f.Close()
			}
			return nil, err
		}
		parts = append(parts, f)
	}
	return parts, nil
}

func (s *Snapshot) part(name string, want int64) (*os.File, error) {
	f, size, err := s.open(name)
	if err == nil && size != want {
		f.Close()
		return nil, fmt.Errorf("%s is damaged: it has %d bytes, and was written with %d", name, size, want)
	}
	return f, err
}

// open takes only a plain file, since a jail may be handed it.
func (s *Snapshot) open(name string) (*os.File, int64, error) {
	f, err := os.OpenFile(filepath.Join(s.dir, name), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, 0, fmt.Errorf("%s is not a plain file", name)
	}
	return f, info.Size(), nil
}

var program struct {
	sync.Mutex
	digest string
}

// Program returns the digest of the running executable. It is gVisor's kernel,
// and the guest init has its pages mapped, so saved memory fits no other.
func Program() (string, error) {
	program.Lock()
	defer program.Unlock()
	if program.digest != "" {
		return program.digest, nil
	}
	f, err := os.Open("/proc/self/exe")
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return "", err
	}
	program.digest = fmt.Sprintf("sha256:%x", sum.Sum(nil))
	return program.digest, nil
}
