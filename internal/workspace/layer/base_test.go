package layer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func baseWith(path, content string) Base {
	size := int64(len(content))
	return Base{
		Path: path, Mode: unix.S_IFREG | 0o640, Size: size, Inode: 7, MTime: -1, CTime: 2,
		Content: io.NewSectionReader(strings.NewReader(content), 0, size),
	}
}

func baseFile(t testing.TB, room int64, records ...Base) (*os.File, *BaseWriter) {
	t.Helper()
	f, err := os.Create(t.TempDir() + "/" + BaseFile)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	w, err := NewBaseWriter(f, room)
	for _, b := range records {
		err = errors.Join(err, w.Add(b))
	}
	if err != nil {
		t.Fatal(err)
	}
	return f, w
}

// expectBases takes "path=content" for a record with content, and "path" for one without.
func expectBases(t *testing.T, f *os.File, want ...string) {
	t.Helper()
	data, err := os.ReadFile(f.Name())
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	end, err := ReadBases(f, int64(len(data)), func(b Base) {
		if b.Mode != unix.S_IFREG|0o640 || b.Inode != 7 || b.MTime != -1 || b.CTime != 2 {
			t.Errorf("read %+v", b)
		}
		if b.Content == nil {
			got = append(got, b.Path)
			return
		}
		content, _ := io.ReadAll(b.Content)
		got = append(got, fmt.Sprintf("%s=%s", b.Path, content))
	})
	if err != nil || end != int64(len(data)) || !slices.Equal(got, want) {
		t.Errorf("read %q, %d of %d bytes, %v; want %q", got, end, len(data), err, want)
	}
}

func TestBasesAreReadAsWritten(t *testing.T) {
	stamp, huge, long := baseWith("stamp", "x"), baseWith("huge", ""), strings.Repeat("x", 10000)
	stamp.Content, huge.Size = nil, MaxBase+1
	f, _ := baseFile(t, 1<<30, baseWith("a/\xff", long), baseWith("empty", ""), stamp, huge, baseWith("../out", "x"), baseWith("a/\xff", "2"))
	expectBases(t, f, "a/\xff="+long, "empty=", "stamp", "huge", "a/\xff=2")
}

func TestBasesBeyondTheRoomHaveNoContent(t *testing.T) {
	f, _ := baseFile(t, 2*baseHeaderSize, baseWith("a", "fits"), baseWith("b", strings.Repeat("x", 100)), baseWith("c", "x"))
	expectBases(t, f, "a=fits", "b", "c")
}

func TestAFileThatShrinksLeavesNoRecord(t *testing.T) {
	f, w := baseFile(t, 1<<30, baseWith("a", "1"))
	short := baseWith("b", "2")
	short.Size++
	if err := w.Add(short); !errors.Is(err, ErrShortBase) {
		t.Errorf("got %v", err)
	}
	expectBases(t, f, "a=1")
}

func TestAWriterDropsARecordThatWasCutOff(t *testing.T) {
	for cut := int64(1); cut <= baseHeaderSize+6; cut++ {
		f, w := baseFile(t, 1<<30, baseWith("a", "1"), baseWith("bb", "2222"))
		err := f.Truncate(w.end - cut)
		if err == nil {
			w, err = NewBaseWriter(f, 1<<30)
		}
		if err == nil {
			err = w.Add(baseWith("c", "3"))
		}
		if err != nil {
			t.Fatal(err)
		}
		expectBases(t, f, "a=1", "c=3")
	}
}

func FuzzReadBases(f *testing.F) {
	file, _ := baseFile(f, baseHeaderSize, baseWith("a/b", "text"), baseWith("c", "no room"))
	seed, err := os.ReadFile(file.Name())
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		length := int64(0)
		end, err := ReadBases(bytes.NewReader(data), int64(len(data)), func(b Base) {
			length += baseHeaderSize + int64(len(b.Path))
			if !ValidPath(b.Path) || b.Size < 0 {
				t.Errorf("accepted %+v", b)
			}
			if b.Content != nil {
				n, err := io.Copy(io.Discard, b.Content)
				if length += n; err != nil || n != b.Size {
					t.Errorf("%d bytes of %+v: %v", n, b, err)
				}
			}
		})
		if err != nil || end != length || end > int64(len(data)) {
			t.Errorf("records of %d bytes end at %d of %d: %v", length, end, len(data), err)
		}
	})
}
