package sigv4

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// What X-Amz-Content-Sha256 may say in the place of a hash.
const (
	Unsigned               = "UNSIGNED-PAYLOAD"
	UnsignedChunks         = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
	SignedChunks           = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
	SignedChunksAndTrailer = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"
)

const (
	// MaxChunk bounds a signed chunk, which is kept in memory since its signature goes first.
	MaxChunk     = 1 << 20
	maxTrailer   = 4 << 10
	signatureLen = 2 * sha256.Size
)

// Hash is the hash of a body, as a signature has it.
func Hash(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

// IsHash reports whether text has the form of a Hash.
func IsHash(text string) bool {
	return len(text) == signatureLen && strings.Trim(text, "0123456789abcdef") == ""
}

// Seed is the signature of a request's head, and what it was made with.
type Seed struct {
	SecretKey, Service, Region string
	Time                       time.Time
	Signature                  string
}

// BodyError is a fault in a body's form. Its text is for the workload.
type BodyError string

func (e BodyError) Error() string { return string(e) }

const errChunks = BodyError("the body is not well-formed aws-chunked")

// Resign returns an aws-chunked body with each signature replaced by one that follows from seed. All
// other bytes stay, and so does the length.
func Resign(body io.Reader, seed Seed, hasTrailer bool) io.Reader {
	stamp := seed.Time.UTC().Format(timeFormat)
	scope := []string{stamp[:8], seed.Region, seed.Service, "aws4_request"}
	key := []byte("AWS4" + seed.SecretKey)
	for _, part := range scope {
		key = mac(key, part)
	}
	return &chunks{
		source: bufio.NewReaderSize(body, maxTrailer), hasTrailer: hasTrailer,
		key: key, context: stamp + "\n" + strings.Join(scope, "/"), previous: seed.Signature,
	}
}

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

type chunks struct {
	source     *bufio.Reader
	hasTrailer bool

	key               []byte
	context, previous string

	ready bytes.Buffer
	err   error
}

func (c *chunks) Read(p []byte) (int, error) {
	if c.ready.Len() == 0 && c.err == nil {
		if c.err = c.next(); c.err != nil && !errors.Is(c.err, io.EOF) {
			c.ready.Reset()
		}
	}
	if c.ready.Len() == 0 {
		return 0, c.err
	}
	return c.ready.Read(p)
}

func (c *chunks) sign(kind, hashes string) string {
	c.previous = hex.EncodeToString(mac(c.key, algorithm+"-"+kind+"\n"+c.context+"\n"+c.previous+"\n"+hashes))
	return c.previous
}

// next puts one chunk in ready. With the last it returns io.EOF.
func (c *chunks) next() error {
	line, err := c.source.ReadSlice('\n')
	if err != nil {
		return cutShort(err)
	}
	head, whole := strings.CutSuffix(string(line), "\r\n")
	digits, signature, _ := strings.Cut(head, ";chunk-signature=")
	size, err := strconv.ParseUint(digits, 16, 62)
	if err != nil || !whole || !IsHash(signature) {
		return errChunks
	}
	if size > MaxChunk {
		return BodyError(fmt.Sprintf("a signed chunk is over %d MiB; send smaller ones, or an unsigned payload", MaxChunk>>20))
	}
	c.ready.Reset()
	c.ready.Write(line)
	if size > 0 {
		if _, err := io.CopyN(&c.ready, c.source, int64(size)+2); err != nil {
			return cutShort(err)
		}
	}
	chunk := c.ready.Bytes()
	if !bytes.HasSuffix(chunk, []byte("\r\n")) {
		return errChunks
	}
	copy(chunk[len(head)-signatureLen:], c.sign("PAYLOAD", Hash(nil)+"\n"+Hash(chunk[len(line):][:size])))
	if size > 0 {
		return nil
	}
	return c.finish()
}

// finish passes on what follows the last chunk. Clients differ in how they end its lines.
func (c *chunks) finish() error {
	rest, err := io.ReadAll(io.LimitReader(c.source, maxTrailer+1))
	if err != nil {
		return err
	}
	if len(rest) > maxTrailer {
		return errChunks
	}
	end := rest
	if c.hasTrailer {
		trailers, signature, _ := bytes.Cut(rest, []byte("x-amz-trailer-signature:"))
		if len(signature) < signatureLen || !IsHash(string(signature[:signatureLen])) {
			return errChunks
		}
		var canonical []byte
		for line := range bytes.Lines(trailers) {
			if name, value, isField := bytes.Cut(line, []byte(":")); isField {
				canonical = fmt.Appendf(canonical, "%s:%s\n", bytes.ToLower(name), bytes.TrimSpace(value))
			}
		}
		copy(signature, c.sign("TRAILER", Hash(canonical)))
		end = signature[signatureLen:]
	}
	if len(bytes.Trim(end, "\r\n")) > 0 {
		return errChunks
	}
	c.ready.Write(rest)
	return io.EOF
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) {
		return errChunks
	}
	return err
}
