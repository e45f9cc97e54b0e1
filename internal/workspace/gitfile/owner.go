package gitfile

import (
	"bytes"
	"encoding/binary"
)

const ownerOffset = 28 // of the uid and gid in an entry

// SetOwner rewrites, in place, the owner that an index has cached for its
// files, and reports whether that changed anything. An index that is damaged,
// or whose first entry already has that owner, is left alone.
func SetOwner(data []byte, uid, gid uint32) bool {
	const header = 12
	owner := binary.BigEndian.AppendUint64(nil, uint64(uid)<<32|uint64(gid))
	if len(data) < header+statSize || bytes.HasPrefix(data[header+ownerOffset:], owner) {
		return false
	}
	for _, h := range []Hash{SHA1, SHA256} {
		index, err := ParseIndex(data, h)
		if err != nil {
			continue
		}
		body := data[:len(data)-int(h)]
		version, rest, previous := binary.BigEndian.Uint32(data[4:]), body[header:], ""
		text := string(rest)
		for range index {
			var e IndexEntry
			copy(rest[ownerOffset:], owner)
			rest, _ = e.parse(rest, text[len(text)-len(rest):], h, version, previous)
			previous = e.Path
		}
		sum := h.new()
		sum.Write(body)
		sum.Sum(body) // into the trailer
		return true
	}
	return false
}
