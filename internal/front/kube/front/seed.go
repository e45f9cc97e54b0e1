package front

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"strings"
)

// seed is the fronts' one secret. A pod gets only keys that are derived for it alone.
type seed []byte

func newSeed(text []byte) (seed, error) {
	const least = 32
	if text = bytes.TrimSpace(text); len(text) < least {
		return nil, fmt.Errorf("the fronts' key needs at least %d bytes; make it with `openssl rand -hex 32`", least)
	}
	return text, nil
}

func (s seed) derive(purpose, of string) []byte {
	mac := hmac.New(sha256.New, s)
	mac.Write([]byte(purpose + "\x00" + of))
	return mac.Sum(nil)
}

func (s seed) frontKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(s.derive("front", "")) }

func (s seed) podKey(berth string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(s.derive("pod", berth))
}

func public(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

// snapshotKey is that of a lineage, which is named for its first berth.
func (s seed) snapshotKey(lineage string) []byte { return s.derive("snapshot", lineage) }

// sandboxID is the id on which all fronts agree for a key's attempt. It has the form of fleet.NewID.
func (s seed) sandboxID(owner, attempt string) string {
	return strings.ToLower(base32.StdEncoding.EncodeToString(s.derive("sandbox", owner+"/"+attempt))[:idLength])
}

// box seals one object's data, so that it cannot be read, changed or moved to another.
func (s seed) box(name string) cipher.AEAD {
	block, _ := aes.NewCipher(s.derive("record", name)) // the key has a valid size
	box, _ := cipher.NewGCMWithRandomNonce(block)       // and the block is AES's
	return box
}
