// Package chain states how the lines of a record are hashed and signed, for
// the recorder that writes them and the verifier that reads them. It runs on
// the host.
//
// Each line names the hash of the one before, and the last line of each write
// is signed. While a line is the last of an unfinished record, its signature
// says so; the next write replaces that in place with an ordinary one. A crash
// thus leaves a record whose last line proves that it is the last, and a cut does not.
package chain

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// MaxLine bounds a line, with its newline.
const MaxLine = 1 << 20

// Hash identifies a line and all before it. The zero Hash comes before the first.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// Claim is what a signature says of its line.
type Claim string

// The claims.
const (
	Checkpoint Claim = "checkpoint" // the host wrote this line
	Tip        Claim = "tip"        // and has written nothing after it yet
)

// A signed line ends in sigOpen, SigLength characters and sigClose.
const (
	sigOpen   = `,"sig":"`
	sigClose  = `"}`
	SigLength = 88
)

// SigOffset returns where the signature stands in a line, which has no
// newline. It is -1 if the line is not signed.
func SigOffset(line []byte) int {
	at := len(line) - len(sigClose) - SigLength
	if at < 0 || !bytes.HasSuffix(line, []byte(sigClose)) || !bytes.HasSuffix(line[:at], []byte(sigOpen)) {
		return -1
	}
	return at
}

// Sum hashes a line, leaving out the characters of its signature.
func Sum(line []byte) Hash {
	at := SigOffset(line)
	if at < 0 {
		return sha256.Sum256(line)
	}
	return sha256.Sum256(append(line[:at:at], sigClose...))
}

// MakeRoom ends the JSON object that buf ends in with a blank signature.
func MakeRoom(buf []byte) []byte {
	return append(buf[:len(buf)-1], sigOpen+strings.Repeat(" ", SigLength)+sigClose...)
}

func message(claim Claim, hash Hash) []byte {
	return []byte("glassroom record v1 " + string(claim) + " " + hash.String())
}

// Sign returns the SigLength characters that make a claim about a line.
func Sign(key ed25519.PrivateKey, claim Claim, hash Hash) []byte {
	return base64.StdEncoding.AppendEncode(nil, ed25519.Sign(key, message(claim, hash)))
}

// Check returns the claim that key has made about a line. It is empty if the
// line has no signature, or a false one.
func Check(key ed25519.PublicKey, line []byte) Claim {
	at := SigOffset(line)
	if at < 0 {
		return ""
	}
	sig, err := base64.StdEncoding.Strict().AppendDecode(nil, line[at:at+SigLength])
	if err != nil {
		return ""
	}
	hash := Sum(line)
	for _, claim := range []Claim{Checkpoint, Tip} {
		if ed25519.Verify(key, message(claim, hash), sig) {
			return claim
		}
	}
	return ""
}

const keyPrefix = "ed25519:"

// FormatKey writes a public key as one word.
func FormatKey(key ed25519.PublicKey) string {
	return keyPrefix + base64.StdEncoding.EncodeToString(key)
}

// ParseKey reads what FormatKey wrote.
func ParseKey(text string) (ed25519.PublicKey, error) {
	encoded, ok := strings.CutPrefix(strings.TrimSpace(text), keyPrefix)
	key, err := base64.StdEncoding.DecodeString(encoded)
	if !ok || err != nil || len(key) != ed25519.PublicKeySize {
		return nil, errors.New("not a public key for records, which is `ed25519:` and 44 characters")
	}
	return key, nil
}

// AppendInert appends a line of JSON with every character that a terminal
// would act on or hide written as an escape. Its meaning stays the same.
func AppendInert(dst, line []byte) []byte {
	for len(line) > 0 {
		plain := 0
		for plain < len(line) && line[plain] >= ' ' && line[plain] <= '~' {
			plain++
		}
		if dst, line = append(dst, line[:plain]...), line[plain:]; len(line) == 0 {
			break
		}
		r, size := utf8.DecodeRune(line)
		switch line = line[size:]; {
		case r < ' ': // valid JSON has these only between values
			dst = append(dst, ' ')
		case unicode.IsGraphic(r):
			dst = utf8.AppendRune(dst, r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				dst = fmt.Appendf(dst, `\u%04x`, unit)
			}
		}
	}
	return dst
}
