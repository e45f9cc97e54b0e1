package recorder

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

// file is a record being written. One goroutine appends; others may read.
type file struct {
	f   *os.File
	run string
	key *Key

	seq   uint64
	prev  chain.Hash
	tipAt int64 // where the last line's signature stands; 0 if there is none

	mu   sync.RWMutex // keeps readers from half-written lines and signatures
	size int64
}

// spareLines are buffers for append.
var spareLines = sync.Pool{New: func() any { return new([]byte) }}

// append writes events and signs the last. If it fails, the record is as before.
func (w *file) append(events []*audit.Event) error {
	if len(events) == 0 {
		return nil
	}
	buffer := spareLines.Get().(*[]byte)
	out := (*buffer)[:0]
	defer func() {
		*buffer = out
		spareLines.Put(buffer)
	}()
	var scratch bytes.Buffer
	enc := json.NewEncoder(&scratch)
	enc.SetEscapeHTML(false)
	seq, prev := w.seq, w.prev
	for i, e := range events {
		seq++
		e.V, e.Seq, e.Run, e.Prev, e.Key, e.Sig = audit.Version, seq, w.run, prev.String(), "", ""
		if seq == 1 {
			e.Key = w.key.Public()
		}
		scratch.Reset()
		if err := enc.Encode(e); err != nil {
			return err
		}
		start := len(out)
		out = chain.AppendInert(out, scratch.Bytes()[:scratch.Len()-1])
		if i == len(events)-1 {
			out = chain.MakeRoom(out)
		}
		prev = chain.Sum(out[start:])
		out = append(out, '\n')
	}
	claim := chain.Tip
	if events[len(events)-1].Kind == audit.RunEnd {
		claim = chain.Checkpoint
	}
	sigAt := chain.SigOffset(out[:len(out)-1])
	copy(out[sigAt:], chain.Sign(w.key.private(), claim, prev))

	w.mu.Lock()
	defer w.mu.Unlock()
	if _, err := w.f.WriteAt(out, w.size); err != nil {
		return errors.Join(err, w.f.Truncate(w.size))
	}
	// The old tip goes only now, so that a crash always leaves one.
	if w.tipAt != 0 {
		if _, err := w.f.WriteAt(chain.Sign(w.key.private(), chain.Checkpoint, w.prev), w.tipAt); err != nil {
			return errors.Join(err, w.f.Truncate(w.size))
		}
	}
	w.seq, w.prev, w.tipAt = seq, prev, w.size+int64(sigAt)
	w.size += int64(len(out))
	return nil
}

// ReadAt reads what has been written.
func (w *file) ReadAt(p []byte, offset int64) (int, error) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return io.NewSectionReader(w.f, 0, w.size).ReadAt(p, offset)
}
