package ledger

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// The file has magic, the count, a number of deleted files, and the inode and bytes of
// each. Numbers take eight bytes, in big-endian order. An empty file counts zero.
const (
	family     = "GLASSROOM-LEDGER"
	magic      = family + "-000001\n"
	headerSize = len(magic) + 16
	recordSize = 16
	// maxDeleted bounds the deleted files that are still open. With so many, no more can be deleted.
	maxDeleted = 1 << 14
	// maxCount keeps sums far from overflow.
	maxCount = 1 << 60
)

const (
	errDamaged = unix.EIO
	// ErrVersion is for a file that another version of Glassroom wrote.
	ErrVersion = unix.EPROTO
)

// books are the file's content, while it is locked.
type books struct {
	ledger *Ledger
	// used includes deleted, which has what each deleted file that may still be open is charged, by inode.
	used    int64
	deleted map[uint64]int64
	stored  []byte
}

func (l *Ledger) read() (*books, error) {
	data := make([]byte, 512)
	n, err := unix.Pread(l.fd, data, 0)
	if n == len(data) {
		data = make([]byte, headerSize+maxDeleted*recordSize)
		n, err = unix.Pread(l.fd, data, 0)
	}
	if err != nil {
		return nil, err
	}
	b, err := decode(data[:n])
	if err != nil {
		return nil, err
	}
	b.ledger = l
	return b, nil
}

func decode(data []byte) (*books, error) {
	b := &books{deleted: map[uint64]int64{}}
	switch {
	case len(data) == 0:
		return b, nil
	case len(data) < headerSize || !bytes.HasPrefix(data, []byte(family)):
		return nil, errDamaged
	case !bytes.HasPrefix(data, []byte(magic)):
		return nil, ErrVersion
	}
	used, count := binary.BigEndian.Uint64(data[len(magic):]), binary.BigEndian.Uint64(data[len(magic)+8:])
	if used > maxCount || count > uint64(len(data)-headerSize)/recordSize {
		return nil, errDamaged
	}
	b.used, b.stored = int64(used), data[:headerSize+int(count)*recordSize]
	var sum uint64
	for record := range slices.Chunk(b.stored[headerSize:], recordSize) {
		charge := binary.BigEndian.Uint64(record[8:])
		if charge > maxCount-sum {
			return nil, errDamaged
		}
		sum += charge
		b.deleted[binary.BigEndian.Uint64(record)] = int64(charge)
	}
	return b, nil
}

func (b *books) encode() []byte {
	data := binary.BigEndian.AppendUint64([]byte(magic), uint64(min(max(b.used, 0), maxCount)))
	data = binary.BigEndian.AppendUint64(data, uint64(len(b.deleted)))
	for _, inode := range slices.Sorted(maps.Keys(b.deleted)) {
		data = binary.BigEndian.AppendUint64(data, inode)
		data = binary.BigEndian.AppendUint64(data, uint64(b.deleted[inode]))
	}
	return data
}

// write writes in place, since the locks belong to the file.
func (b *books) write() error {
	data := b.encode()
	if bytes.Equal(data, b.stored) {
		return nil
	}
	n, err := unix.Pwrite(b.ledger.fd, data, 0)
	if err != nil {
		return err
	} else if n < len(data) {
		return unix.ENOSPC
	}
	b.stored = data
	return nil
}

// reserve charges bytes ahead of their use.
func (b *books) reserve(bytes int64) error {
	fits := func() bool { return bytes <= b.ledger.quota-b.used }
	if !fits() {
		b.releaseDeleted()
	}
	if !fits() {
		return unix.ENOSPC
	}
	b.used += bytes
	if err := b.write(); err != nil {
		b.used -= bytes
		return err
	}
	return nil
}

// checkDeleted makes sure that one more deleted file could be noted.
func (b *books) checkDeleted() error {
	if len(b.deleted) >= maxDeleted {
		b.releaseDeleted()
	}
	if len(b.deleted) >= maxDeleted {
		return unix.ENOSPC
	}
	return nil
}

// releaseDeleted gives back what the deleted files were charged that nobody has open any more.
func (b *books) releaseDeleted() {
	for inode := range b.deleted {
		if !b.ledger.isPinned(inode) {
			b.release(inode)
		}
	}
}

func (b *books) release(inode uint64) {
	b.used -= b.deleted[inode]
	delete(b.deleted, inode)
}
