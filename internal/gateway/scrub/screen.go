package scrub

import (
	"bytes"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/event"
)

const (
	// maxWhole is the largest body that is judged before any of it is passed on.
	maxWhole = 1 << 20
	// overlap is how much of a stream is judged again with the next chunk.
	overlap = 1 << 10
)

// Flagged says why text was withheld. It never quotes the text.
type Flagged struct{ Reason string }

func (f *Flagged) Error() string {
	return "the text was withheld by guard.screen_input, because it contains " + f.Reason
}

// Screen flags fetched text that seems aimed at a model. It is a heuristic,
// which rewording defeats. A nil Screen passes everything.
type Screen struct {
	block bool
	sink  event.Sink
}

// NewScreen returns a screen for the mode "warn" or "block", and otherwise nil.
func NewScreen(mode string, sink event.Sink) *Screen {
	if mode != "warn" && mode != "block" {
		return nil
	}
	return &Screen{block: mode == "block", sink: sink}
}

// Text screens a whole text, such as a tool's result, that came from target.
// The error is a *Flagged, and only in block mode.
func (s *Screen) Text(text []byte, target string) error {
	if s == nil {
		return nil
	}
	return s.report(inspect(text), target)
}

func (s *Screen) report(found finding, target string) error {
	if found.sort == "" {
		return nil
	}
	event := audit.Event{
		Kind: audit.Alert, Op: "screen", Target: target, Rule: "guard.screen_input", Reason: found.String(), Verdict: audit.Allowed,
	}
	if !s.block {
		s.sink.Record(event)
		return nil
	}
	event.Verdict = audit.Blocked
	s.sink.Record(event)
	return &Flagged{Reason: found.sort}
}

// screened screens a stream without delaying it. In block mode, the read that
// completes a flagged passage fails with a *Flagged instead of returning it.
type screened struct {
	screen  *Screen
	source  io.Reader
	target  string
	window  []byte
	flagged bool
	err     error
}

func (r *screened) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.source.Read(p)
	if r.flagged || n == 0 {
		return n, err
	}
	kept := r.window[max(0, len(r.window)-overlap):]
	r.window = append(r.window[:copy(r.window, kept)], p[:n]...)
	if found := inspect(r.window); found.sort != "" {
		r.flagged = true
		if r.err = r.screen.report(found, r.target); r.err != nil {
			return 0, r.err
		}
	}
	return n, err
}

// Response screens the decoded body of resp if it is text. In block mode a
// page or a small body is judged at once, so that it can be refused whole.
func (s *Screen) Response(resp *http.Response, target string) error {
	if s == nil || resp.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	if !isText(kind) {
		return nil
	}
	var body io.Reader = &screened{screen: s, source: resp.Body, target: target}
	if s.block && kind != "text/event-stream" && (kind == "text/html" || resp.ContentLength > 0) {
		head, err := io.ReadAll(io.LimitReader(body, maxWhole))
		if err != nil {
			return err
		}
		body = io.MultiReader(bytes.NewReader(head), body)
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{body, resp.Body}
	return nil
}

func isText(kind string) bool {
	suffixes := []string{"json", "jsonl", "xml", "yaml", "toml", "javascript", "markdown", "x-sh"}
	return kind == "" || strings.HasPrefix(kind, "text/") ||
		slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(kind, suffix) })
}
