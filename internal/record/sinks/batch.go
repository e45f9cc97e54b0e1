package sinks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// maxStreak is how many events in a row a sink may refuse before it is taken to
// refuse all. Batches are then dropped whole, until it takes one again.
const maxStreak = 32

// lossMarker is a file in the spool's folder of a sink that has ever lacked part of a record.
const lossMarker = "lost"

// losses is what a sink has refused for good. The records still have it.
type losses struct {
	dropped, shortened int
	first              string // the first loss, and its reason
	warning            string
	streak             int // events dropped since the sink last took any
}

func (l *losses) report(sink Sink) error {
	var what string
	switch {
	case l.dropped > 0 && l.shortened > 0:
		what = fmt.Sprintf("%s dropped and %d shortened", events(l.dropped), l.shortened)
	case l.dropped > 0:
		what = events(l.dropped) + " dropped"
	case l.shortened > 0:
		what = events(l.shortened) + " shortened"
	case l.warning != "":
		return fmt.Errorf("the %s warns: %s", sink, l.warning)
	default:
		return nil
	}
	return fmt.Errorf("%s for the %s, first at %s; `glassroom log` has the whole record", what, sink, l.first)
}

func events(n int) string {
	if n == 1 {
		return "1 event was"
	}
	return fmt.Sprintf("%d events were", n)
}

// Lost reports whether a sink of this spool has refused any event for good.
func Lost(spool string) bool {
	markers, _ := fs.Glob(os.DirFS(spool), "*/"+lossMarker)
	return len(markers) > 0
}

func (c *sender) lose(first entry, why error, dropped, shortened int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.losses.dropped += dropped
	c.losses.shortened += shortened
	if c.losses.first != "" {
		return nil
	}
	c.losses.first = fmt.Sprintf("event %d of run %s: %v", first.Seq, first.Run, why)
	return os.WriteFile(filepath.Join(c.dir, lossMarker), nil, 0o600)
}

// sendBatch halves a batch that is refused for its content until it has found the
// events at fault. The record advances with each part, so that none is sent twice.
func (c *sender) sendBatch(ctx context.Context, p *spooledRecord, batch []entry) error {
	err := c.sendOnce(ctx, batch)
	if r := contentRefusal(err); r != nil {
		c.mu.Lock()
		refusesAll := c.losses.streak >= maxStreak && r.status != http.StatusRequestEntityTooLarge
		c.mu.Unlock()
		switch half := len(batch) / 2; {
		case refusesAll:
			err = c.lose(batch[0], r, len(batch), 0)
		case half == 0:
			err = c.sendSummary(ctx, batch[0], r)
		default:
			if err = c.sendBatch(ctx, p, batch[:half]); err == nil {
				err = c.sendBatch(ctx, p, batch[half:])
			}
		}
	}
	if err != nil {
		return err
	}
	return p.advance(batch[len(batch)-1].end)
}

func contentRefusal(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok && r.cause == badContent {
		return r
	}
	return nil
}

// sendSummary stands in for an event that was refused. Otherwise a workload could
// keep a command from the sink by giving it a long argument.
func (c *sender) sendSummary(ctx context.Context, e entry, why *refusal) error {
	if short := (entry{line: e.summary()}); len(short.line) < len(e.line) && json.Unmarshal(short.line, &short.Event) == nil {
		err := c.sendOnce(ctx, []entry{short})
		if err == nil {
			return c.lose(e, why, 0, 1)
		}
		if contentRefusal(err) == nil {
			return err
		}
	}
	c.mu.Lock()
	c.losses.streak++
	c.mu.Unlock()
	return c.lose(e, why, 1, 0)
}

// sendOnce makes one request, unless the sink has asked for a wait that is not over.
func (c *sender) sendOnce(ctx context.Context, batch []entry) error {
	c.mu.Lock()
	wait := c.wait
	c.mu.Unlock()
	if wait != nil && time.Now().Before(wait.until) {
		return wait
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	err := c.via.send(ctx, batch)
	part, isPartial := errors.AsType[*partial](err)

	c.mu.Lock()
	if r, ok := errors.AsType[*refusal](err); ok && !r.until.IsZero() {
		c.wait = r
	}
	if err == nil || isPartial {
		c.losses.streak = 0
	}
	if isPartial && part.rejected == 0 {
		c.losses.warning, err = part.said, nil
	}
	c.mu.Unlock()
	if isPartial && part.rejected > 0 {
		return c.lose(batch[0], part, part.rejected, 0)
	}
	return err
}
