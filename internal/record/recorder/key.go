package recorder

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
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
	seed, err := store.LoadKey(path, seedPrefix)
	if errors.Is(err, store.ErrDamagedKey) {
		return nil, fmt.Errorf("%s is %w; restore it, or remove it to get a new key (earlier records then verify only with --key)",
			path, err)
	} else if err != nil {
		return nil, fmt.Errorf("load the key that signs records: %w", err)
	}
	return &Key{private: sync.OnceValue(func() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(seed) })}, nil
}

func (k *Key) public() ed25519.PublicKey { return k.private().Public().(ed25519.PublicKey) }

// Public returns the public key, as audit.Verify takes it.
func (k *Key) Public() string { return chain.FormatKey(k.public()) }
