package store

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
)

// KeySize is the length of each of the host's keys.
const KeySize = 32

// ErrDamagedKey is for a key file that contains something else.
var ErrDamagedKey = errors.New("damaged or in an unknown format")

// LoadKey reads a key of the host, making it on first use. Its file begins with prefix.
func LoadKey(path, prefix string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createKey(path, prefix); err == nil {
			text, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, err
	}
	encoded, ok := strings.CutPrefix(strings.TrimSpace(string(text)), prefix)
	key, err := base64.StdEncoding.DecodeString(encoded)
	if !ok || err != nil || len(key) != KeySize {
		return nil, ErrDamagedKey
	}
	return key, nil
}

// createKey never replaces a key, so that first runs which race agree.
func createKey(path, prefix string) error {
	key := make([]byte, KeySize)
	rand.Read(key)
	text := []byte(prefix + base64.StdEncoding.EncodeToString(key) + "\n")
	err := withParent(path, func(path string) error { return atomicfile.Options{NoReplace: true}.Write(path, text) })
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
