package gitfile

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
)

// records is the records of one block, by their keys.
type records map[string]record

type record struct {
	kind  int
	value []byte
}

// appendNumber is the reverse of readOffset.
func appendNumber(out []byte, n int) []byte {
	digits := []byte{byte(n & 0x7f)}
	for n >>= 7; n > 0; n >>= 7 {
		n--
		digits = append(digits, 0x80|byte(n&0x7f))
	}
	slices.Reverse(digits)
	return append(out, digits...)
}

func appendText(out []byte, text string) []byte { return append(appendNumber(out, len(text)), text...) }

func appendID(out []byte, id string) []byte {
	out, _ = hex.AppendDecode(out, []byte(id))
	return out
}

func refRecord(m Move) record {
	value := appendNumber(nil, 0) // the table's first update index
	target, symbolic := strings.CutPrefix(m.New, SymbolicPrefix)
	switch {
	case m.New == "":
		return record{refDeleted, value}
	case symbolic:
		return record{refSymbolic, appendText(value, target)}
	case m.Peeled != "":
		return record{refPeeled, appendID(value, m.New+m.Peeled)}
	}
	return record{refID, appendID(value, m.New)}
}

func logRecord(e LogEntry, h Hash) record {
	e = e.tidy()
	value := appendText(appendText(appendID(nil, h.orZero(e.Old)+h.orZero(e.New)), e.Name), e.Email)
	value = binary.BigEndian.AppendUint16(appendNumber(value, int(e.Time)), uint16(e.Zone))
	return record{1, appendText(value, e.Message+"\n")}
}

func logKey(name string, index uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(name+"\x00"), ^index))
}

// block returns the head and the body of a block that comes after lead bytes of header.
func (r records) block(kind byte, lead int) (head, body []byte) {
	for _, key := range slices.Sorted(maps.Keys(r)) {
		body = appendNumber(appendNumber(body, 0), len(key)<<3|r[key].kind)
		body = append(append(body, key...), r[key].value...)
	}
	body = append(body, 0, 0, byte(lead+4), 0, 1) // one restart point, at the first record
	return binary.BigEndian.AppendUint32(nil, uint32(kind)<<24|uint32(lead+4+len(body))), body
}

// table returns a table that makes some moves, with one block of refs and one of logs.
func (s *stack) table(moves []Move) (name string, data []byte, err error) {
	first, last := s.last+1, s.last+1
	refs, logs := records{}, records{}
	for _, m := range moves {
		if m.New != m.Old {
			refs[m.Name] = refRecord(m)
		}
		if m.replacesLog() {
			for index := range s.logs[m.Name] {
				logs[logKey(m.Name, index)] = record{}
			}
		}
		for i, e := range m.Log {
			logs[logKey(m.Name, first+uint64(i))], last = logRecord(e, s.hash), max(last, first+uint64(i))
		}
	}
	lead := len(tableHeader(s.hash, 0, 0, 0))
	refHead, refBody := refs.block('r', lead)
	if len(refs) > 0 {
		data = slices.Concat(refHead, refBody)
	}
	logsAt, logLead := lead+len(data), 0
	if len(refs) == 0 {
		logsAt, logLead = 0, lead
	}
	logHead, logBody := logs.block('g', logLead)
	blockSize := max(4096, lead+4+len(refBody), lead+4+len(logBody))
	if blockSize >= 1<<24 {
		return "", nil, errors.New("there are too many refs to write at once")
	}
	header := tableHeader(s.hash, blockSize, first, last)
	out := bytes.NewBuffer(slices.Concat(header, data))
	footer := slices.Concat(header, make([]byte, footerFields-4))
	if len(logs) > 0 {
		out.Write(logHead)
		zip := zlib.NewWriter(out)
		_, _ = zip.Write(logBody) // a Buffer takes everything
		zip.Close()
		binary.BigEndian.PutUint64(footer[lead+3*8:], uint64(logsAt))
	}
	out.Write(binary.BigEndian.AppendUint32(footer, crc32.ChecksumIEEE(footer)))
	return fmt.Sprintf("0x%012x-0x%012x-%08x.ref", first, last, rand.Uint32()), out.Bytes(), nil
}
