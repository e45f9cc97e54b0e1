package snapshot

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Key is the host's secret behind every snapshot. No snapshot contains it.
type Key []byte

const keyPrefix = "GLASSROOM-SNAPSHOT-KEY-1:"

func keyPath(st *store.Store) string { return st.Path("keys", "snapshot.key") }

// SetKey replaces a state folder's key, for snapshots that move between hosts.
func SetKey(st *store.Store, key Key) error {
	if err := os.MkdirAll(filepath.Dir(keyPath(st)), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(keyPath(st), []byte(keyPrefix+base64.StdEncoding.EncodeToString(key)+"\n"))
}

// LoadKey reads the key from the state folder, making it on first use.
func LoadKey(st *store.Store) (Key, error) {
	path := keyPath(st)
	key, err := store.LoadKey(path, keyPrefix)
	if errors.Is(err, store.ErrDamagedKey) {
		return nil, fmt.Errorf("%s is %w; restore it, or remove it to get a new key (earlier snapshots can then not be restored)",
			path, err)
	} else if err != nil {
		return nil, fmt.Errorf("loading the key for snapshots: %w", err)
	}
	return key, nil
}

// Authority returns the private key of a lineage's CA.
func (k Key) Authority(lineage string) []byte { return k.derive("authority", []byte(lineage)) }

func (k Key) sign(manifest []byte) []byte { return k.derive("manifest", manifest) }

func (k Key) derive(purpose string, from []byte) []byte {
	mac := hmac.New(sha256.New, k)
	mac.Write([]byte(purpose + "\x00"))
	mac.Write(from)
	return mac.Sum(nil)
}
