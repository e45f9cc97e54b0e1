package gitfile

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strings"
)

// The reftable format is described in git's Documentation/technical/reftable.adoc.
const (
	maxTables     = 1000
	maxStackBytes = 256 << 20 // of a stack's tables, and again of their names and logs once unpacked
	footerFields  = 5*8 + 4

	refDeleted, refID, refPeeled, refSymbolic = 0, 1, 2, 3
)

var errTable = errors.New("a reftable is damaged")

// stack is the tables of one reftable folder, merged.
type stack struct {
	hash Hash
	list []byte // tables.list
	last uint64 // the highest update index
	refs map[string]string
	// logs has each ref's entries by their update index.
	logs map[string]map[uint64]LogEntry
	room int
}

func readStack(folder Folder, dir string, h Hash) (s *stack, err error) {
	s = &stack{hash: h, refs: map[string]string{}, logs: map[string]map[uint64]LogEntry{}, room: 2 * maxStackBytes}
	if s.list, _, err = folder.Read(dir+"/tables.list", maxTables*256); err != nil {
		return nil, err
	}
	for name := range strings.FieldsSeq(string(s.list)) {
		if strings.Contains(name, "/") {
			return nil, errTable
		}
		data, _, err := folder.Read(dir+"/"+name, maxStackBytes)
		if err == nil {
			err = s.add(data)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *stack) spend(size int) bool {
	s.room -= size
	return s.room >= 0
}

func tableHeader(h Hash, blockSize int, first, last uint64) []byte {
	version, hashName := uint32(1), ""
	if h == SHA256 {
		version, hashName = 2, "s256"
	}
	header := binary.BigEndian.AppendUint32([]byte("REFT"), version<<24|uint32(blockSize))
	header = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(header, first), last)
	return append(header, hashName...)
}

// add reads a table that is newer than those before it.
func (s *stack) add(data []byte) error {
	want := tableHeader(s.hash, 0, 0, 0)
	end := len(data) - len(want) - footerFields
	if end < len(want) || !s.spend(len(data)) || !bytes.HasPrefix(data, want[:5]) || !bytes.HasPrefix(data[24:], want[24:]) ||
		!bytes.HasPrefix(data[end:], data[:len(want)]) ||
		crc32.ChecksumIEEE(data[end:len(data)-4]) != binary.BigEndian.Uint32(data[len(data)-4:]) {
		return errTable
	}
	s.last = max(s.last, binary.BigEndian.Uint64(data[16:]))
	// The first block's length counts the header too.
	for start, at := 0, len(want); at+4 <= end; at = start {
		kind, length := data[at], int(binary.BigEndian.Uint32(data[at:])&0xffffff)
		size := length - (at + 4 - start)
		if size < 2 || kind != 'g' && start+length > end {
			return errTable
		}
		body := bytes.NewReader(data[at+4 : end])
		var err error
		switch start += length; kind {
		case 'r':
			err = s.eachRecord(data[at+4:start], s.addRef)
		case 'g':
			err = s.addLogBlock(body, size)
			start = end - body.Len()
		}
		if err != nil {
			return errTable
		}
		for start < end && data[start] == 0 {
			start++
		}
	}
	return nil
}

func (s *stack) addLogBlock(body *bytes.Reader, size int) error {
	zip, err := zlib.NewReader(body)
	if err != nil || !s.spend(size) {
		return errTable
	}
	block, err := readExactly(zip, int64(size))
	if err != nil {
		return err
	}
	return s.eachRecord(block, s.addLog)
}

// fields reads a record. After an error it returns zeros.
type fields struct {
	in  *bytes.Buffer
	err error
}

func (f *fields) number() int64 {
	n, err := readOffset(f.in)
	f.err = errors.Join(f.err, err)
	return n
}

func (f *fields) bytes(n int64) []byte {
	if f.err != nil || n > int64(f.in.Len()) {
		f.err = io.ErrUnexpectedEOF
		return nil
	}
	return f.in.Next(int(n))
}

func (f *fields) text() string     { return string(f.bytes(f.number())) }
func (f *fields) id(h Hash) string { return hex.EncodeToString(f.bytes(int64(h))) }

func (s *stack) eachRecord(block []byte, visit func(key string, kind int64, f *fields)) error {
	end := len(block) - 2 - 3*int(binary.BigEndian.Uint16(block[len(block)-2:]))
	if end < 0 {
		return errTable
	}
	f := &fields{in: bytes.NewBuffer(block[:end])}
	for key := ""; f.in.Len() > 0 && f.err == nil; {
		kept, packed := f.number(), f.number()
		if kept > int64(len(key)) || !s.spend(int(kept)+64) {
			return errTable
		}
		key = key[:kept] + string(f.bytes(packed>>3))
		visit(key, packed&7, f)
	}
	return f.err
}

func (s *stack) addRef(name string, kind int64, f *fields) {
	f.number() // the update index
	switch kind {
	case refDeleted:
		delete(s.refs, name)
	case refID, refPeeled:
		if s.refs[name] = f.id(s.hash); kind == refPeeled {
			f.id(s.hash)
		}
	case refSymbolic:
		s.refs[name] = SymbolicPrefix + f.text()
	default:
		f.err = errTable
	}
}

func (s *stack) addLog(key string, kind int64, f *fields) {
	name, reversed, _ := strings.Cut(key, "\x00")
	if len(reversed) != 8 || kind > 1 {
		f.err = errTable
		return
	}
	index := ^binary.BigEndian.Uint64([]byte(reversed))
	if kind == 0 {
		delete(s.logs[name], index)
		return
	}
	e := LogEntry{Old: f.id(s.hash), New: f.id(s.hash), Name: f.text(), Email: f.text(), Time: f.number()}
	if zone := f.bytes(2); zone != nil {
		e.Zone = int16(binary.BigEndian.Uint16(zone))
	}
	if e.Message = f.text(); s.logs[name] == nil {
		s.logs[name] = map[uint64]LogEntry{}
	}
	s.logs[name][index] = e
}

func (s *stack) log(name string) (log []LogEntry) {
	for _, index := range slices.Sorted(maps.Keys(s.logs[name])) {
		log = append(log, s.logs[name][index].tidy())
	}
	return log
}
