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

// secret is the fronts' one shared secret. A pod gets only keys that are derived for it alone.
type secret []byte

func newSecret(text []byte) (secret, error) {
	const least = 32
	if text = bytes.TrimSpace(text); len(text) < least {
		return nil, fmt.Errorf("the fronts' key needs at least %d bytes; make it with `openssl rand -hex 32`", least)
	}
	return text, nil
}

func (s secret) derive(purpose, of string) []byte {
	mac := hmac.New(sha256.New, s)
	mac.Write([]byte(purpose + "\x00" + of))
	return mac.Sum(nil)
}

func (s secret) frontKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(s.derive("front", "")) }

func (s secret) podKey(podID string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(s.derive("pod", podID))
}

func public(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

// snapshotKey is shared by a lineage: a sandbox and all that are restored from it. That is named for its first pod.
func (s secret) snapshotKey(lineage string) []byte { return s.derive("snapshot", lineage) }

// sandboxID is the id on which all fronts agree for an idempotency key. It has the form of fleet.NewID.
func (s secret) sandboxID(owner, idempotencyKey string) string {
	return strings.ToLower(base32.StdEncoding.EncodeToString(s.derive("sandbox", owner+"/"+idempotencyKey))[:idLength])
}

// cipherFor encrypts one object's data, so that it cannot be read, changed or moved to another.
func (s secret) cipherFor(name string) cipher.AEAD {
	block, _ := aes.NewCipher(s.derive("record", name)) // the key has a valid size
	aead, _ := cipher.NewGCMWithRandomNonce(block)      // and the block is AES's
	return aead
}
