package gitfile

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sort"
)

// Limits on what reading a pack may cost.
const (
	maxInMemory   = 256 << 20 // an object that is, or is the base of, a delta
	maxDeltaDepth = 5000
	cacheBytes    = 96 << 20
	// A pack may unpack to baseBudget plus budgetRatio times its size.
	baseBudget  = 1 << 30
	budgetRatio = 500
)

var errPack = errors.New("the pack is damaged")

// Pack is a pack with its index, which must be of version 2.
type Pack struct {
	hash      Hash
	idx, data *io.SectionReader
	fanout    [256]uint32
	count     int64

	budget int64
	cache  map[int64]Object
	cached int
	in     *bufio.Reader
	zip    io.ReadCloser
}

const idxHeader = 8 + 256*4

// OpenPack reads the head of a pack's index. It verifies nothing.
func OpenPack(idx, data *io.SectionReader, h Hash) (*Pack, error) {
	var head [idxHeader]byte
	if _, err := idx.ReadAt(head[:], 0); err != nil || string(head[:8]) != "\xfftOc\x00\x00\x00\x02" {
		return nil, errPack
	}
	p := &Pack{hash: h, idx: idx, data: data, cache: map[int64]Object{}, budget: baseBudget + budgetRatio*data.Size()}
	for i := range p.fanout {
		if p.fanout[i] = binary.BigEndian.Uint32(head[8+4*i:]); i > 0 && p.fanout[i] < p.fanout[i-1] {
			return nil, errPack
		}
	}
	p.count = int64(p.fanout[255])
	if idx.Size() < idxHeader+p.count*int64(h+8)+2*int64(h) || data.Size() < 12+int64(h) {
		return nil, errPack
	}
	return p, nil
}

// field reads from the index. What cannot be read is zeros, which no check passes.
func (p *Pack) field(offset int64, size int) []byte {
	buf := make([]byte, size)
	_, _ = p.idx.ReadAt(buf, offset)
	return buf
}

func (p *Pack) id(i int64) []byte { return p.field(idxHeader+i*int64(p.hash), int(p.hash)) }

func (p *Pack) offset(i int64) int64 {
	table := idxHeader + p.count*int64(p.hash+4)
	offset := binary.BigEndian.Uint32(p.field(table+4*i, 4))
	if offset>>31 == 0 {
		return int64(offset)
	}
	return int64(binary.BigEndian.Uint64(p.field(table+4*p.count+8*int64(offset<<1>>1), 8)))
}

func (p *Pack) find(id []byte) (offset int64, ok bool) {
	from, to := int64(0), int64(p.fanout[id[0]])
	if id[0] > 0 {
		from = int64(p.fanout[id[0]-1])
	}
	i, ok := sort.Find(int(to-from), func(i int) int { return bytes.Compare(id, p.id(from+int64(i))) })
	if !ok {
		return 0, false
	}
	return p.offset(from + int64(i)), true
}

// packed is the head of a pack entry. base is zero unless it is a delta.
type packed struct {
	kind       string
	size, base int64
}

// seek reads the head of the entry at offset, and leaves p.zip at its content.
func (p *Pack) seek(offset int64) (e packed, err error) {
	if offset < 12 || offset >= p.data.Size() {
		return e, errPack
	}
	if p.in == nil {
		p.in = bufio.NewReader(nil)
	}
	p.in.Reset(io.NewSectionReader(p.data, offset, p.data.Size()-offset))
	first, err := p.in.ReadByte()
	var high uint64
	if err == nil && first&0x80 != 0 {
		high, err = binary.ReadUvarint(p.in)
	}
	if err != nil || high>>40 != 0 {
		return e, errPack
	}
	e.size = int64(high)<<4 | int64(first&15)
	switch code := first >> 4 & 7; code {
	case 1, 2, 3, 4:
		e.kind = []string{Commit, Tree, Blob, Tag}[code-1]
	case 6:
		var back int64
		back, err = readOffset(p.in)
		e.base = offset - back
	case 7:
		id := make([]byte, p.hash)
		_, err = io.ReadFull(p.in, id)
		e.base, _ = p.find(id)
	}
	if err != nil || e.kind == "" && e.base <= 0 {
		return e, errPack
	}
	if p.zip == nil {
		p.zip, err = zlib.NewReader(p.in)
	} else {
		err = p.zip.(zlib.Resetter).Reset(p.in, nil)
	}
	if err != nil {
		return e, errPack
	}
	return e, p.spend(e.size)
}

func (p *Pack) spend(size int64) error {
	const perObject = 1024
	if p.budget -= size + perObject; p.budget < 0 {
		return errors.New("the pack unpacks to too much")
	}
	return nil
}

// readOffset reads the big-endian number that packs and indexes use for distances.
func readOffset(in io.ByteReader) (n int64, err error) {
	for range 8 {
		b, err := in.ReadByte()
		if n = n<<7 | int64(b&0x7f); err != nil || b&0x80 == 0 {
			return n, err
		}
		n++
	}
	return 0, errPack
}

func (p *Pack) read(offset int64) (Object, error) {
	type delta struct {
		offset int64
		data   []byte
	}
	var chain []delta
	held := int64(0)
	object, found := p.cache[offset]
	for !found {
		e, err := p.seek(offset)
		if err != nil {
			return Object{}, err
		}
		if held += e.size; held > maxInMemory || len(chain) > maxDeltaDepth {
			return Object{}, errTooLarge
		}
		data, err := readExactly(p.zip, e.size)
		if err != nil {
			return Object{}, errPack
		}
		if e.base == 0 {
			object = p.remember(offset, Object{e.kind, data})
			break
		}
		chain, offset = append(chain, delta{offset, data}), e.base
		object, found = p.cache[offset]
	}
	for _, d := range slices.Backward(chain) {
		data, err := applyDelta(object.Data, d.data)
		if err == nil {
			err = p.spend(int64(len(data)))
		}
		if err != nil {
			return Object{}, err
		}
		object = p.remember(d.offset, Object{object.Kind, data})
	}
	return object, nil
}

func (p *Pack) remember(offset int64, object Object) Object {
	if p.cached += len(object.Data) + 64; p.cached > cacheBytes {
		clear(p.cache)
		p.cached = len(object.Data)
	}
	p.cache[offset] = object
	return object
}

func applyDelta(base, delta []byte) ([]byte, error) {
	in := bytes.NewBuffer(delta)
	baseSize, err1 := binary.ReadUvarint(in)
	size, err2 := binary.ReadUvarint(in)
	if err1 != nil || err2 != nil || baseSize != uint64(len(base)) {
		return nil, errPack
	}
	if size > maxInMemory {
		return nil, errTooLarge
	}
	out := make([]byte, 0, min(size, uint64(len(base)+len(delta))))
	for in.Len() > 0 {
		op, _ := in.ReadByte()
		var piece []byte
		if op&0x80 == 0 {
			if piece = in.Next(int(op)); op == 0 || len(piece) != int(op) {
				return nil, errPack
			}
		} else {
			// Four bytes of offset and three of length, each there if its bit is set.
			var fields uint64
			for bit := range 7 {
				if op>>bit&1 != 0 {
					b, err := in.ReadByte()
					if err != nil {
						return nil, errPack
					}
					fields |= uint64(b) << (8 * bit)
				}
			}
			from, length := fields&0xffffffff, fields>>32
			if length == 0 {
				length = 0x10000
			}
			if from+length > baseSize {
				return nil, errPack
			}
			piece = base[from : from+length]
		}
		if uint64(len(out)+len(piece)) > size {
			return nil, errPack
		}
		out = append(out, piece...)
	}
	if uint64(len(out)) != size {
		return nil, errPack
	}
	return out, nil
}

// Verify checks that every id in the index leads to content with that id. Git
// does not check this when it reads, so a forged pack could otherwise change
// what the user's existing commits contain.
func (p *Pack) Verify() error {
	var head [12]byte
	if _, err := p.data.ReadAt(head[:], 0); err != nil || string(head[:8]) != "PACK\x00\x00\x00\x02" ||
		int64(binary.BigEndian.Uint32(head[8:])) != p.count {
		return errPack
	}
	type entry struct{ number, offset int64 }
	var entries []entry
	var previous []byte
	for i := range p.count {
		id := p.id(i)
		if bytes.Compare(previous, id) >= 0 || i >= int64(p.fanout[id[0]]) || id[0] > 0 && i < int64(p.fanout[id[0]-1]) {
			return errPack
		}
		entries, previous = append(entries, entry{i, p.offset(i)}), id
	}
	// Deltas follow their bases, so this order makes the most of the cache.
	sort.Slice(entries, func(a, b int) bool { return entries[a].offset < entries[b].offset })
	buf := make([]byte, 32<<10)
	for i, e := range entries {
		end := p.data.Size() - int64(p.hash)
		if i+1 < len(entries) {
			end = entries[i+1].offset
		}
		got, size, err := p.idAt(e.offset)
		if err != nil {
			return err
		}
		if want := hex.EncodeToString(p.id(e.number)); got != want {
			return fmt.Errorf("object %s is forged", want)
		}
		// Git leaves no gaps, and one could be a sparse terabyte.
		if end-e.offset > 2*size+4096 {
			return errPack
		}
		crc := crc32.NewIEEE()
		if _, err := io.CopyBuffer(crc, io.NewSectionReader(p.data, e.offset, max(end-e.offset, 0)), buf); err != nil ||
			!bytes.Equal(crc.Sum(nil), p.field(idxHeader+p.count*int64(p.hash)+4*e.number, 4)) {
			return errPack
		}
	}
	if len(entries) == 0 || entries[0].offset != 12 || p.idx.Size() > idxHeader+p.count*int64(p.hash+16)+2*int64(p.hash) {
		return errPack
	}
	sum, intact := p.trailer(p.data)
	if _, ok := p.trailer(p.idx); !ok || !intact || !bytes.Equal(sum, p.field(p.idx.Size()-2*int64(p.hash), int(p.hash))) {
		return errPack
	}
	return nil
}

// idAt returns the true id of the entry at offset, and the size of what it stores.
func (p *Pack) idAt(offset int64) (id string, size int64, err error) {
	e, err := p.seek(offset)
	if err != nil {
		return "", 0, err
	}
	if e.base == 0 {
		id, err = p.hash.idOf(e.kind, e.size, p.zip)
		return id, e.size, err
	}
	object, err := p.read(offset)
	return p.hash.ID(object), e.size, err
}

// trailer returns the checksum at the end of a file, and whether it is right.
func (p *Pack) trailer(f *io.SectionReader) ([]byte, bool) {
	body, want, sum := f.Size()-int64(p.hash), make([]byte, p.hash), p.hash.new()
	_, err1 := io.Copy(sum, io.NewSectionReader(f, 0, body))
	_, err2 := f.ReadAt(want, body)
	return want, err1 == nil && err2 == nil && bytes.Equal(sum.Sum(nil), want)
}
