package snapshot

import (
	"errors"
	"fmt"
	"io"
	"os"

	"filippo.io/age"
	"golang.org/x/sys/unix"
)

// An encrypted snapshot's parts are age files, whose own keys are sealed with the host's.

const stanzaType = "glassroom-snapshot"

// partKey is the recipient and the identity of one part of one snapshot. So no part can stand in for another.
type partKey struct {
	key     Key
	purpose string
}

func (k Key) forPart(salt, name string) partKey { return partKey{k, "part " + salt + " " + name} }

func (p partKey) Wrap(fileKey []byte) ([]*age.Stanza, error) {
	return []*age.Stanza{{Type: stanzaType, Body: p.key.Seal(p.purpose, fileKey)}}, nil
}

func (p partKey) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if len(stanzas) != 1 || stanzas[0].Type != stanzaType {
		return nil, age.ErrIncorrectIdentity
	}
	return p.key.Open(p.purpose, stanzas[0].Body)
}

// encrypter writes nothing for a part that stays empty.
type encrypter struct {
	to     io.Writer
	key    partKey
	stream io.WriteCloser
}

func (e *encrypter) Write(data []byte) (n int, err error) {
	if e.stream == nil {
		if e.stream, err = age.Encrypt(e.to, e.key); err != nil {
			return 0, err
		}
	}
	return e.stream.Write(data)
}

func (e *encrypter) Close() error {
	if e.stream == nil {
		return nil
	}
	return e.stream.Close()
}

// decryption fills a pipe with a part's content, so that none of it is stored. Only bytes that have been checked go in.
type decryption struct {
	pipe *os.File
	done chan struct{}
	err  error // set before done closes
}

// decrypt takes f over, and returns the end of the pipe to read.
func (s *Snapshot) decrypt(f *os.File, name string) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		f.Close()
		return nil, fmt.Errorf("making a pipe: %w", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, 1<<20) // a smaller one is only slower
	_ = unix.SetNonblock(ends[1], true)                              // so that closing it ends a write; it cannot fail
	d := &decryption{pipe: os.NewFile(uintptr(ends[1]), "pipe"), done: make(chan struct{})}
	s.decryptions = append(s.decryptions, d)
	go func() {
		defer close(d.done)
		defer d.pipe.Close()
		defer f.Close()
		plain, err := age.Decrypt(f, s.key.forPart(s.Salt, name))
		if err == nil {
			_, err = io.Copy(d.pipe, plain)
		}
		if err != nil && !errors.Is(err, os.ErrClosed) && !errors.Is(err, unix.EPIPE) {
			d.err = fmt.Errorf("%s is damaged, or has been changed: %w", name, err)
		}
	}()
	return os.NewFile(uintptr(ends[0]), "pipe"), nil
}

// Finish comes once what Files or Memory returned has been read. An error says that it was cut short, and must not be used.
func (s *Snapshot) Finish() (err error) {
	for _, d := range s.decryptions {
		d.pipe.Close()
		<-d.done
		err = errors.Join(err, d.err)
	}
	s.decryptions = nil
	return err
}
