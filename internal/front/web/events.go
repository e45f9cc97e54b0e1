package web

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	// maxPageBytes bounds the lines of a record that one page contains.
	maxPageBytes = 4 << 20
	// Reads of more than longScan bytes take turns, so that they cannot take every core.
	longScan     = 1 << 20
	maxLongScans = 2
)

// place is how far a record has been read.
type place struct {
	offset  int64
	damaged bool // a line on the way was not an event
}

// advance gives visit each event after p, with its length, until visit returns
// false or the record ends.
func (h *handler) advance(ctx context.Context, p *place, run *store.Run, visit func(e audit.Event, size int) bool) error {
	f, err := os.Open(run.RecordPath())
	if errors.Is(err, fs.ErrNotExist) && run.Info().State.Live() {
		return nil // a run is listed a moment before its record begins
	}
	if err != nil {
		return err
	}
	defer f.Close()
	start := p.offset
	if stat, err := f.Stat(); err == nil && stat.Size()-start > longScan {
		select {
		case h.scans <- struct{}{}:
			defer func() { <-h.scans }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	events := audit.NewReader(io.NewSectionReader(f, start, math.MaxInt64-start))
	for ctx.Err() == nil {
		e, err := events.Next()
		malformed := errors.Is(err, audit.ErrMalformed)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !malformed {
			return err
		}
		p.offset, p.damaged = start+events.Offset(), p.damaged || malformed
		if !malformed && !visit(e, len(events.Line())) {
			return nil
		}
	}
	return ctx.Err()
}

type shownEvent struct {
	audit.Event
	Text string `json:"text"`
	// Short is Text with the project's folder as a dot, if that differs.
	Short string `json:"short,omitempty"`
	size  int
}

func show(e audit.Event, size int, project string) shownEvent {
	shown := shownEvent{Event: e, size: size}
	e.Rule = "" // it has a column of its own
	shown.Text = timeline.Describe(e)
	if project == "" || !strings.HasPrefix(string(e.Kind), "file.") {
		return shown
	}
	for _, path := range []*string{&e.Target, &e.To} {
		if rest, inside := strings.CutPrefix(*path, project+"/"); inside {
			*path = "./" + rest
		}
	}
	if e.Target != shown.Target || e.To != shown.To {
		shown.Short = timeline.Describe(e)
	}
	return shown
}

// verdict is the word in the page's column. An answer has none, since what was held has its own row.
func (e shownEvent) verdict() string {
	if e.Kind == audit.Approval {
		return ""
	}
	return string(e.Verdict)
}

type eventPage struct {
	Events  []shownEvent `json:"events"`
	Next    int64        `json:"next"`
	Skipped int          `json:"skipped"`
	Done    bool         `json:"done"`
	Damaged bool         `json:"damaged"`
}

func (h *handler) events(c *call) error {
	q := query{c: c}
	at := place{offset: q.number("after", 0, 0, 1<<50)}
	limit, tail, brief := int(q.number("limit", 1000, 1, 5000)), q.flag("tail"), q.flag("brief")
	filter := timeline.Filter{Blocked: q.flag("blocked"),
		Kinds: strings.FieldsFunc(c.URL.Query().Get("kind"), func(r rune) bool { return r == ',' })}
	search := q.words("search")
	if q.err != nil {
		return q.err
	}
	if err := filter.Check(); err != nil {
		return refusal.New(http.StatusBadRequest, "%s", err)
	}
	run, err := h.readable(c)
	if err != nil {
		return err
	}
	// The state is read first, so that no event can follow a page that is done.
	info, bytes := run.Info(), 0
	page := eventPage{Events: []shownEvent{}, Done: !info.State.Live()}
	err = h.advance(c.Context(), &at, run, func(e audit.Event, size int) bool {
		if !filter.Wants(e) || brief && dull(e, info.FirstProject()) {
			return true
		}
		shown := show(e, size, info.FirstProject())
		if !search.in(shown.verdict(), string(e.Kind), shown.Text, shown.Short, e.Rule) {
			return true
		}
		page.Events, bytes = append(page.Events, shown), bytes+size
		if !tail && (len(page.Events) == limit || bytes > maxPageBytes) {
			page.Done = false
			return false
		}
		for len(page.Events) > limit || bytes > maxPageBytes {
			page.Events, page.Skipped, bytes = page.Events[1:], page.Skipped+1, bytes-page.Events[0].size
		}
		return true
	})
	if err != nil {
		return err
	}
	page.Next, page.Damaged = at.offset, at.damaged
	return reply(c.w, http.StatusOK, page)
}

func dull(e audit.Event, project string) bool {
	rereading := e.Repeat && e.Verdict == audit.Allowed && (e.Kind == audit.FileRead || e.Kind == audit.DNSQuery)
	return rereading || timeline.Sample(e) || timeline.Routine(e, project)
}

// record sends the record byte for byte, so that its signatures can be checked.
func (h *handler) record(c *call, run *store.Run) error {
	f, err := os.Open(run.RecordPath())
	if err != nil {
		return err
	}
	defer f.Close()
	begin(c.w, "application/jsonl")
	http.ServeContent(c.w, c.Request, "", time.Time{}, f)
	return nil
}
