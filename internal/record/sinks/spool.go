package sinks

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

const (
	spoolFormat  = "v1-"
	recordSuffix = ".jsonl"
	sentSuffix   = ".sent" // contains an offset in the record, and the sender's lock

	maxBatch      = 500
	maxBatchBytes = 256 << 10 // unless one line is longer
)

// spooledRecord is one record on its way to one sink.
type spooledRecord struct {
	base     string // its path without a suffix
	note     *filelock.File
	contents io.ReaderAt
	sent     int64
	ended    bool // its run.end has gone out
	buf      []byte
}

func claim(base string, flag int) (*spooledRecord, error) {
	note, err := filelock.Try(base+sentSuffix, os.O_RDWR|flag)
	if err != nil {
		return nil, err
	}
	p := &spooledRecord{base: base, note: note}
	// Without a readable note, all is sent again.
	if _, err := fmt.Fscan(note, &p.sent); err != nil || p.sent < 0 {
		p.sent = 0
	}
	return p, nil
}

// enqueue takes the lock before it makes the link that others look for.
func enqueue(dir, run, path string, contents io.ReaderAt) (*spooledRecord, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	p, err := claim(filepath.Join(dir, run), os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	p.contents = contents
	if err := os.Link(path, p.base+recordSuffix); err != nil {
		defer p.close()
		return nil, errors.Join(err, os.Remove(p.note.Name()))
	}
	return p, nil
}

func (p *spooledRecord) close() { p.note.Close() }

func (p *spooledRecord) remove() error {
	return errors.Join(os.Remove(p.base+recordSuffix), os.Remove(p.note.Name()))
}

// next returns the next events that the sink takes, and the bytes that they
// and the lines between them span. No bytes means that all has been sent.
func (p *spooledRecord) next(alertsOnly bool) (batch []entry, span int, err error) {
	if p.buf == nil {
		p.buf = make([]byte, maxBatchBytes)
	}
	n, err := p.contents.ReadAt(p.buf, p.sent)
	text := p.buf[:n]
	if err == nil && !bytes.Contains(text, []byte("\n")) {
		text = make([]byte, chain.MaxLine)
		n, err = p.contents.ReadAt(text, p.sent)
		text = text[:n]
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	for line := range bytes.Lines(text) {
		if line[len(line)-1] != '\n' || len(batch) == maxBatch || alertsOnly && len(batch) == 1 {
			break
		}
		span += len(line)
		if alertsOnly && !bytes.Contains(line, []byte(`"kind":"alert"`)) && !bytes.Contains(line, []byte(`"kind":"run.end"`)) {
			continue
		}
		e := entry{line: line[:len(line)-1], end: p.sent + int64(span)}
		// A damaged line goes out as it is, for the receiver to see.
		_ = json.Unmarshal(line, &e.Event)
		p.ended = e.Kind == audit.RunEnd
		if !alertsOnly || e.Kind == audit.Alert && !e.Repeat {
			batch = append(batch, e)
		}
	}
	return batch, span, nil
}

// deliver sends all of a record that has been written so far.
func (c *sender) deliver(ctx context.Context, p *spooledRecord) error {
	for {
		batch, span, err := p.next(c.sink.Type == Alerts)
		if err != nil || span == 0 {
			return err
		}
		end := p.sent + int64(span)
		if len(batch) > 0 {
			if err := c.sendBatch(ctx, p, batch); err != nil {
				return err
			}
		}
		if err := p.advance(end); err != nil {
			return err
		}
	}
}

// advance notes that all before an offset is done with.
func (p *spooledRecord) advance(offset int64) error {
	if offset == p.sent {
		return nil
	}
	p.sent = offset
	_, err := p.note.WriteAt(fmt.Appendf(nil, "%020d\n", p.sent), 0)
	return err
}

// drain sends the records that other runs left.
func (c *sender) drain(ctx context.Context) error {
	entries, err := os.ReadDir(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		run, ok := strings.CutSuffix(entry.Name(), recordSuffix)
		if !ok {
			continue
		}
		if failed := c.drainOne(ctx, filepath.Join(c.dir, run)); failed != nil {
			// One record that the sink dislikes does not delay the others.
			if _, refused := errors.AsType[*refusal](failed); !refused {
				return failed
			}
			err = failed
		}
	}
	return err
}

func (c *sender) drainOne(ctx context.Context, base string) error {
	p, err := claim(base, 0)
	if errors.Is(err, filelock.ErrBusy) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer p.close()
	record, err := os.Open(base + recordSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer record.Close()
	// A crashed run's record still gains its end, unless only spools have it now.
	var stat unix.Stat_t
	orphan := unix.Fstat(int(record.Fd()), &stat) == nil && stat.Nlink == 1
	p.contents = record
	if err := c.deliver(ctx, p); err != nil || !p.ended && !orphan {
		return err
	}
	return p.remove()
}

// Waiting counts the records in a spool that some sink has not had in full,
// those of live runs included.
func Waiting(spool string) int {
	links, _ := fs.Glob(os.DirFS(spool), "*/*"+recordSuffix)
	return len(links)
}

// Drop gives up on every record in a spool that nobody is sending.
func Drop(spool string) error {
	notes, err := fs.Glob(os.DirFS(spool), "*/*"+sentSuffix)
	for _, note := range notes {
		if p, claimErr := claim(filepath.Join(spool, strings.TrimSuffix(note, sentSuffix)), 0); claimErr == nil {
			if removeErr := p.remove(); !errors.Is(removeErr, fs.ErrNotExist) {
				err = errors.Join(err, removeErr)
			}
			p.close()
		}
	}
	return err
}
