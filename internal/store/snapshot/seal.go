package snapshot

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
)

// Seal encrypts and authenticates a small file. Only Open with the same key and purpose reads it.
func (k Key) Seal(purpose string, plain []byte) []byte {
	return k.sealer(purpose).Seal(nil, nil, plain, nil)
}

// Open undoes Seal.
func (k Key) Open(purpose string, sealed []byte) ([]byte, error) {
	plain, err := k.sealer(purpose).Open(nil, nil, sealed, nil)
	if err != nil {
		return nil, errors.New("it has been changed, or was not made with this state folder's keys/snapshot.key")
	}
	return plain, nil
}

func (k Key) sealer(purpose string) cipher.AEAD {
	// Neither fails with a key of 32 bytes.
	block, _ := aes.NewCipher(k.derive("seal", []byte(purpose)))
	sealer, _ := cipher.NewGCMWithRandomNonce(block)
	return sealer
}
