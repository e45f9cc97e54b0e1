package layer

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// BaseFile, beside the upper folder, says what the project had at each path when
// the layer began to cover it. It is a run of records, each a baseHeader, a path
// and perhaps content. Of several for one path, the last counts.
const BaseFile = "base"

// MaxBase is the longest file whose content is kept.
const MaxBase = 64 << 20

// Base is one entry of the project, as it was.
type Base struct {
	// Path is relative to the root.
	Path string
	// Mode is st_mode: a file, folder or link, with its permissions.
	Mode uint32
	// Size is the length of a file, or of a link's target.
	Size         int64
	Inode        uint64
	MTime, CTime int64 // Unix nanoseconds
	// Content is the file's bytes or the link's target, or nil if they are not kept.
	Content *io.SectionReader
}

// BaseOf describes an entry, with no content.
func BaseOf(path string, st *unix.Statx_t) Base {
	return Base{Path: path, Mode: uint32(st.Mode), Size: int64(st.Size), Inode: st.Ino, MTime: Nanos(st.Mtime), CTime: Nanos(st.Ctime)}
}

// Nanos gives a time in Unix nanoseconds, or the nearest that fits.
func Nanos(t unix.StatxTimestamp) int64 {
	const most = 1 << 33 // seconds; a little more overflows
	return min(max(t.Sec, -most), most)*1e9 + int64(t.Nsec)
}

// ContentOf makes a Base.Content of what is in memory.
func ContentOf(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// baseHeader is stored in little-endian order.
type baseHeader struct {
	PathLength   uint16
	HasContent   bool
	Mode         uint32
	Size         int64
	Inode        uint64
	MTime, CTime int64
}

var baseHeaderSize = int64(binary.Size(baseHeader{}))

// ReadBases visits the records in the first size bytes of a BaseFile, and returns
// where they end. That is short of size if a crash cut the last one off.
func ReadBases(file io.ReaderAt, size int64, visit func(Base)) (end int64, err error) {
	in := bufio.NewReader(io.NewSectionReader(file, 0, size))
	for {
		var h baseHeader
		err := binary.Read(in, binary.LittleEndian, &h)
		path := make([]byte, h.PathLength)
		if err == nil {
			_, err = io.ReadFull(in, path)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return end, nil
		} else if err != nil {
			return end, err
		}
		next := end + baseHeaderSize + int64(len(path))
		if !ValidPath(string(path)) || h.Size < 0 || h.HasContent && h.Size > min(size-next, MaxBase) {
			return end, nil
		}
		b := Base{Path: string(path), Mode: h.Mode, Size: h.Size, Inode: h.Inode, MTime: h.MTime, CTime: h.CTime}
		if h.HasContent {
			b.Content = io.NewSectionReader(file, next, h.Size)
			next += h.Size
			in.Reset(io.NewSectionReader(file, next, size-next))
		}
		visit(b)
		end = next
	}
}

// ErrShortBase reports a file that lost bytes while it was being kept.
var ErrShortBase = errors.New("the file changed while it was copied")

// BaseWriter adds to a BaseFile. It is not safe for concurrent use.
type BaseWriter struct {
	file      *os.File
	end, room int64
}

// NewBaseWriter continues a file that is open for reading and writing. Once it
// is room bytes long, records get no content.
func NewBaseWriter(file *os.File, room int64) (*BaseWriter, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	end, err := ReadBases(file, size, func(Base) {})
	if err == nil && end < size {
		err = file.Truncate(end)
	}
	return &BaseWriter{file, end, room}, err
}

// Add writes a record, whole or not at all. It leaves out content that is over
// MaxBase or the room, and ignores a path that could never be applied.
func (w *BaseWriter) Add(b Base) error {
	if !ValidPath(b.Path) {
		return nil
	}
	h := baseHeader{
		PathLength: uint16(len(b.Path)), HasContent: b.Content != nil && b.Size <= min(MaxBase, w.room-w.end),
		Mode: b.Mode, Size: b.Size, Inode: b.Inode, MTime: b.MTime, CTime: b.CTime,
	}
	head, err := binary.Append(nil, binary.LittleEndian, h)
	if err != nil {
		return err
	}
	head = append(head, b.Path...)
	record, length := io.Reader(bytes.NewReader(head)), int64(len(head))
	if h.HasContent {
		record, length = io.MultiReader(record, io.NewSectionReader(b.Content, 0, b.Size)), length+b.Size
	}
	if _, err = io.CopyN(io.NewOffsetWriter(w.file, w.end), record, length); errors.Is(err, io.EOF) {
		err = ErrShortBase
	}
	if err != nil {
		return errors.Join(err, w.file.Truncate(w.end))
	}
	w.end += length
	return nil
}
