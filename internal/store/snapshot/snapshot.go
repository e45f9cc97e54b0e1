// Package snapshot is a saved sandbox on disk: a manifest, the root's changes as
// a tar archive, and gVisor's state. It runs on the host. A sandbox wrote the
// last two, so the host only counts their bytes and hands them to a jail.
package snapshot

import (
	"bytes"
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

// The versions of the folder's format.
const (
	Version          = 1
	EncryptedVersion = 2
)

// The files in a snapshot's folder.
const (
	ManifestName = "snapshot.json"
	FilesName    = "files.tar"
)

// MemoryNames are those of the memory's parts.
func MemoryNames() [wall.MemoryParts]string { return [...]string{"state", "pages.index", "pages"} }

// ErrMemory is for saved memory that fits, yet could not be brought back to life.
var ErrMemory = errors.New("its memory could not be loaded, though its files may still be restored alone")

var errChanged = errors.New(ManifestName + " has been changed, or was not made with this state folder's keys/snapshot.key")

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
	// Volumes are the ids of those that it had. A restore may have others.
	Volumes []string `json:"volumes,omitempty"`
	// Salt is set if it is encrypted. The keys of its parts depend on it.
	Salt string `json:"salt,omitempty"`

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
	MAC      []byte          `json:"mac,omitempty"`
	Manifest json.RawMessage `json:"manifest,omitempty"`
	// Sealed takes the place of those two in EncryptedVersion.
	Sealed []byte `json:"sealed,omitempty"`
}

const manifestPurpose = "snapshot manifest"

// Encrypted reports whether the snapshot is.
func (m *Manifest) Encrypted() bool { return m.Salt != "" }

func encode(m *Manifest, key Key) ([]byte, error) {
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	e := envelope{Version: Version, MAC: key.sign(body), Manifest: body}
	if m.Encrypted() {
		e = envelope{Version: EncryptedVersion, Sealed: key.Seal(manifestPurpose, body)}
	}
	encoded, err := json.Marshal(e)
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
	case e.Version == EncryptedVersion:
		// Base64 and JSON have several spellings of one content, and only ours is taken.
		canonical, _ := json.Marshal(envelope{Version: EncryptedVersion, Sealed: e.Sealed})
		e.Manifest, err = key.Open(manifestPurpose, e.Sealed)
		if err != nil || !bytes.Equal(encoded, canonical) {
			return m, errChanged
		}
	case e.Version != Version:
		return m, fmt.Errorf("it has format %d, and this Glassroom reads formats %d and %d", e.Version, Version, EncryptedVersion)
	case !hmac.Equal(e.MAC, key.sign(e.Manifest)):
		return m, fmt.Errorf("%w; tar can still read its %s", errChanged, FilesName)
	}
	return m, json.Unmarshal(e.Manifest, &m)
}

// Snapshot is a folder whose manifest this host made.
type Snapshot struct {
	Manifest
	dir         string
	key         Key
	decryptions []*decryption
}

// Open reads and checks the manifest.
func Open(dir string, key Key) (*Snapshot, error) {
	s := &Snapshot{dir: dir, key: key}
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
		return nil, err
	}
	return s, nil
}

// Files opens the archive of the root's changes. Like Memory, it must be followed by Finish.
func (s *Snapshot) Files() (*os.File, error) { return s.part(FilesName, s.FilesBytes) }

// Memory opens gVisor's state. An encrypted one is all in its first part.
func (s *Snapshot) Memory() (parts []*os.File, err error) {
	for i, name := range MemoryNames() {
		if i > 0 && s.Encrypted() {
			break
		}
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
	if err == nil && s.Encrypted() {
		return s.decrypt(f, name)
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
