package session

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
)

const (
	// MaxKept is how many of the last bytes of a command's output are kept for whoever attaches.
	MaxKept = 1 << 20
	// maxChunk bounds a piece of it, and chunkCost is what each counts for besides.
	maxChunk  = 16 << 10
	chunkCost = 32

	// outputFile has what nobody had seen when the run ended.
	outputFile = "output"
)

var outputFormat = journal.Format{Name: "output", Version: 1, NoSync: true}

// chunk is a piece of one of the two streams.
type chunk struct {
	Stderr bool
	Data   []byte
}

// buffer is the end of a command's output. Positions count its bytes from the start of the run.
type buffer struct {
	chunks     []chunk
	start, end int64
	// before has the modes that what has been dropped left the terminal in.
	before Modes
}

func (b *buffer) add(stderr bool, data []byte) {
	if last := len(b.chunks) - 1; last >= 0 && b.chunks[last].Stderr == stderr && len(b.chunks[last].Data)+len(data) <= maxChunk {
		b.chunks[last].Data = append(b.chunks[last].Data, data...)
	} else {
		b.chunks = append(b.chunks, chunk{stderr, append([]byte(nil), data...)})
	}
	for b.end += int64(len(data)); b.end-b.start+int64(len(b.chunks))*chunkCost > MaxKept+maxChunk; b.chunks = b.chunks[1:] {
		_, _ = b.before.Write(b.chunks[0].Data)
		b.start += int64(len(b.chunks[0].Data))
	}
}

// from returns what follows a position. Later additions do not change it.
func (b *buffer) from(position int64) []chunk {
	at, first := b.end, len(b.chunks)
	for first > 0 && at > position {
		first--
		at -= int64(len(b.chunks[first].Data))
	}
	chunks := append([]chunk(nil), b.chunks[first:]...)
	if at < position {
		chunks[0].Data = chunks[0].Data[position-at:]
	}
	return chunks
}

// redrawn returns all that is kept, for a terminal that has seen none of it. An unfinished sequence at its end is left so.
func (b *buffer) redrawn() []chunk {
	r := redrawer{}
	chunks := []chunk{{Data: []byte(b.before.enter())}}
	r.filter(b.before.splitter.Unfinished())
	for _, c := range b.chunks {
		chunks = append(chunks, chunk{c.Stderr, r.filter(c.Data)})
	}
	return append(chunks, chunk{Data: r.splitter.Unfinished()})
}

// unseen returns what follows a position, after a line about any of that which has been dropped.
func (b *buffer) unseen(position int64) []chunk {
	if position >= b.start {
		return b.from(position)
	}
	line := fmt.Sprintf("glassroom: %d bytes of output are dropped here; only the last %d MiB are kept\n", b.start-position, MaxKept>>20)
	return append([]chunk{{true, []byte(line)}}, b.from(b.start)...)
}

func writeChunks(chunks []chunk, stdout, stderr io.Writer) error {
	for _, c := range chunks {
		out := stdout
		if c.Stderr {
			out = stderr
		}
		if _, err := out.Write(c.Data); err != nil {
			return err
		}
	}
	return nil
}

// kept is an outputFile.
type kept struct {
	Chunks []chunk
	Status int
}

// Replay writes what was kept of the output of a run that ended with nobody attached, and returns the
// status that `run` would have had. found is false if nothing was kept.
func Replay(run *store.Run, stdout, stderr io.Writer) (status int, found bool, err error) {
	var k kept
	if err := journal.ReadFile(run.Path(outputFile), outputFormat, &k); errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	return k.Status, true, writeChunks(k.Chunks, stdout, stderr)
}
