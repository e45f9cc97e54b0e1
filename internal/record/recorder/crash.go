package recorder

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

// tornSuffix names the file that keeps what an interrupted write left after
// the last signature. Nothing authenticates it, so it is not signed afterwards.
const tornSuffix = ".torn"

// maxTorn is more than the largest write.
const maxTorn = 96 << 20

// CloseCrashed ends the record of a run whose supervisor died, with a signed
// run.end that says so. A record that has ended, or that does not end as a
// crash leaves it, stays as it is for `log --verify` to judge.
func CloseCrashed(path, run string, key *Key) error {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf("close the record: %w", err)
	}
	w := &file{f: f, run: run, key: key}
	if err := errors.Join(w.closeCrashed(), f.Close()); err != nil {
		return fmt.Errorf("close the record %s: %w", path, err)
	}
	return nil
}

func (w *file) closeCrashed() error {
	info, err := w.f.Stat()
	if err != nil {
		return err
	}
	line, torn, err := w.lastSigned(info.Size())
	if err != nil {
		return err
	}
	w.size = info.Size() - int64(len(torn))
	if info.Size() > 0 {
		var tip audit.Event
		if chain.Check(w.key.public(), line) != chain.Tip || json.Unmarshal(line, &tip) != nil || tip.Run != w.run {
			return nil
		}
		w.seq, w.prev = tip.Seq, chain.Sum(line)
		w.tipAt = w.size - int64(len(line)+1-chain.SigOffset(line))
	}
	now := time.Now().UTC()
	var events []*audit.Event
	if len(torn) > 0 {
		if err := os.WriteFile(w.f.Name()+tornSuffix, torn, 0o600); err != nil {
			return err
		}
		if err := w.f.Truncate(w.size); err != nil {
			return err
		}
		events = append(events, &audit.Event{
			Time: now, Kind: audit.Loss, Target: "record", Count: int64(bytes.Count(torn[:len(torn)-1], []byte("\n")) + 1),
			Reason: "lines after the last signature were moved to the file ending in " + tornSuffix,
		})
	}
	return w.append(append(events, &audit.Event{
		Time: now, Kind: audit.RunEnd, Op: audit.OpCrash,
		Reason: "its supervisor died; events of its last moments may be missing",
	}))
}

// lastSigned returns the last whole line that has a signature, and what follows it.
func (w *file) lastSigned(size int64) (line, after []byte, err error) {
	for _, window := range []int64{2 * chain.MaxLine, maxTorn} {
		tail := make([]byte, min(size, window))
		if _, err := w.f.ReadAt(tail, size-int64(len(tail))); err != nil {
			return nil, nil, err
		}
		for end := bytes.LastIndexByte(tail, '\n'); end >= 0; {
			before := bytes.LastIndexByte(tail[:end], '\n')
			if (before >= 0 || size <= window) && chain.SigOffset(tail[before+1:end]) >= 0 {
				return tail[before+1 : end], tail[end+1:], nil
			}
			end = before
		}
	}
	return nil, nil, nil
}
