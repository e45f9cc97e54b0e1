package gitfile

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// The kinds of object.
const (
	Commit = "commit"
	Tree   = "tree"
	Blob   = "blob"
	Tag    = "tag"
)

// Object is a git object.
type Object struct {
	Kind string
	Data []byte
}

var (
	errObject   = errors.New("the object is damaged")
	errTooLarge = errors.New("an object is too large to check")
)

// ID returns an object's id.
func (h Hash) ID(o Object) string {
	id, _ := h.idOf(o.Kind, int64(len(o.Data)), bytes.NewReader(o.Data))
	return id
}

func (h Hash) idOf(kind string, size int64, content io.Reader) (string, error) {
	sum := h.new()
	fmt.Fprintf(sum, "%s %d\x00", kind, size)
	if n, err := io.Copy(sum, io.LimitReader(content, size+1)); err != nil || n != size {
		return "", errObject
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// readExactly allocates as content arrives, since size is only a claim.
func readExactly(in io.Reader, size int64) ([]byte, error) {
	out := bytes.NewBuffer(make([]byte, 0, min(size, 1<<20)+bytes.MinRead))
	if n, err := out.ReadFrom(io.LimitReader(in, size+1)); err != nil || n != size {
		return nil, errObject
	}
	return out.Bytes(), nil
}

func openLoose(file *bufio.Reader) (kind string, size int64, content io.Reader, err error) {
	zip, err := zlib.NewReader(file)
	if err != nil {
		return "", 0, nil, errObject
	}
	in := bufio.NewReader(zip)
	head, _ := in.ReadSlice(0)
	kind, number, _ := strings.Cut(strings.TrimSuffix(string(head), "\x00"), " ")
	size, _ = strconv.ParseInt(number, 10, 48)
	if size < 0 || string(head) != fmt.Sprintf("%s %d\x00", kind, size) || !slices.Contains([]string{Commit, Tree, Blob, Tag}, kind) {
		return "", 0, nil, errObject
	}
	return kind, size, in, nil
}

// VerifyLoose checks that a loose object's file contains the object with this id.
func VerifyLoose(file io.Reader, id string, h Hash) error {
	in := bufio.NewReader(file)
	kind, size, content, err := openLoose(in)
	got := ""
	if err == nil {
		got, err = h.idOf(kind, size, content)
	}
	if _, end := in.ReadByte(); err != nil || end == nil || got != id {
		return fmt.Errorf("object %s is forged or damaged", id)
	}
	return nil
}

// Store is a set of objects.
type Store struct {
	Hash Hash
	// Loose opens a loose object's file, or returns nil if there is none.
	Loose func(id string) io.ReadCloser
	Packs []*Pack
}

// PackOf returns the place among Packs of the one that has an object, or -1.
func (s *Store) PackOf(id string) int {
	pack, _ := s.packed(id)
	return slices.Index(s.Packs, pack)
}

func (s *Store) packed(id string) (*Pack, int64) {
	raw, _ := hex.DecodeString(id)
	for _, p := range s.Packs {
		if offset, ok := p.find(raw); ok {
			return p, offset
		}
	}
	return nil, 0
}

// Has reports whether the store has an object.
func (s *Store) Has(id string) bool {
	if !s.Hash.IsID(id) {
		return false
	}
	if f := s.Loose(id); f != nil {
		f.Close()
		return true
	}
	p, _ := s.packed(id)
	return p != nil
}

// Read returns an object.
func (s *Store) Read(id string) (Object, error) {
	if !s.Hash.IsID(id) {
		return Object{}, errObject
	}
	if f := s.Loose(id); f != nil {
		defer f.Close()
		kind, size, content, err := openLoose(bufio.NewReader(f))
		if err != nil {
			return Object{}, err
		}
		if size > maxInMemory {
			return Object{}, errTooLarge
		}
		data, err := readExactly(content, size)
		return Object{kind, data}, err
	}
	if p, offset := s.packed(id); p != nil {
		return p.read(offset)
	}
	return Object{}, fmt.Errorf("object %s is missing", id)
}

// Header returns the values of one header of a commit or tag.
func (o Object) Header(name string) (values []string) {
	head, _, _ := bytes.Cut(o.Data, []byte("\n\n"))
	for line := range bytes.Lines(head) {
		if value, ok := bytes.CutPrefix(line, []byte(name+" ")); ok {
			values = append(values, strings.TrimSuffix(string(value), "\n"))
		}
	}
	return values
}

// Message returns the message of a commit or tag.
func (o Object) Message() string {
	_, message, _ := bytes.Cut(o.Data, []byte("\n\n"))
	return string(message)
}
