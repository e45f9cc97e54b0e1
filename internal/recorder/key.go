package recorder

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/chain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const seedPrefix = "GLASSROOM-RECORD-KEY-1:"

// Key signs this host's records.
type Key struct {
	// Expanding the seed takes a millisecond, which the first write can spend
	// while the sandbox starts.
	private func() ed25519.PrivateKey
}

// LoadKey reads the host's key from the state folder, making it on first use.
func LoadKey(st *store.Store) (*Key, error) {
	path := st.Path("keys", "record.key")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createKey(path); err == nil {
			text, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("load the key that signs records: %w", err)
	}
	encoded, ok := strings.CutPrefix(strings.TrimSpace(string(text)), seedPrefix)
	seed, err := base64.StdEncoding.DecodeString(encoded)
	if !ok || err != nil || len(seed) != ed25519.SeedSize {
		return nil, fmt.Errorf("%s is damaged or in an unknown format; restore it, or remove it to get a new key (earlier records then verify only with --key)", path)
	}
	return &Key{private: sync.OnceValue(func() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(seed) })}, nil
}

// createKey links a whole file into place, so that first runs which race agree.
func createKey(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), "new")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	_, err = f.WriteString(seedPrefix + base64.StdEncoding.EncodeToString(seed) + "\n")
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (k *Key) public() ed25519.PublicKey { return k.private().Public().(ed25519.PublicKey) }

// Public returns the public key, as audit.Verify takes it.
func (k *Key) Public() string { return chain.FormatKey(k.public()) }
