package web

import (
	"bytes"
	"errors"
	"hash/crc32"
	"net/http"
	"slices"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
)

// What one diff may contain. Asking for a path gives its files all the room.
const (
	maxFiles     = 1000
	maxFileText  = 64 << 10
	maxDiffText  = 2 << 20
	maxPathCount = 1000
)

type diffView struct {
	patch.Report
	Changes []fileView `json:"changes"`
	Repos   []repoView `json:"repos,omitempty"`
	Omitted int        `json:"omitted"`
	// Final says that the run had ended, so that it can add nothing to this.
	Final bool   `json:"final"`
	Note  string `json:"note,omitempty"`
	history
	// Digests stand for what this shows of a live run, so that an apply can be kept to it.
	Digests []string `json:"digests,omitempty"`
}

type fileView struct {
	patch.Entry
	Text string `json:"text"`
	Cut  bool   `json:"cut"`
}

type repoView struct {
	patch.RepoEntry
	Text string `json:"text"`
	Cut  bool   `json:"cut"`
}

// withChanges lets work use a run's changes, in turn with other requests, and gives its error a status.
func (h *handler) withChanges(c *call, run *store.Run, paths []string, work func() error) error {
	if len(paths) > maxPathCount || slices.Contains(paths, "") {
		return refusal.New(http.StatusBadRequest, "give up to %d paths, none of them empty", maxPathCount)
	}
	lock := &h.layers[crc32.ChecksumIEEE([]byte(run.ID))%uint32(len(h.layers))]
	lock.Lock()
	defer lock.Unlock()
	if err := c.Context().Err(); err != nil {
		return err
	}
	err := work()
	switch none, noLayer := errors.AsType[*review.NoLayerError](err); {
	case noLayer:
		return refusal.New(http.StatusConflict, "%s", none.Why)
	case errors.Is(err, review.ErrNoChange):
		return refusal.New(http.StatusNotFound, "the run has no unapplied change at one of those paths; its diff lists what it has")
	case errors.Is(err, glassroom.ErrDenied), errors.Is(err, store.ErrBusy):
		return refusal.New(http.StatusConflict, "%s", err)
	}
	return err
}

// diff describes the changes for the page, each with its own part of the patch.
func (h *handler) diff(c *call, run *store.Run) error {
	view := diffView{Report: patch.Report{Run: run.ID}, Changes: []fileView{}, Final: !run.Info().State.Live()}
	paths := c.URL.Query()["path"]
	if err := h.withChanges(c, run, paths, func() error { return view.read(run, paths, h.reports.of(run)) }); err != nil {
		return err
	}
	if !c.Decides {
		view.history = history{} // it names the host's files
	}
	return reply(c.w, http.StatusOK, view)
}

func (v *diffView) read(run *store.Run, paths []string, reports *applyReports) error {
	layer, err := review.Open(run)
	if none, ok := errors.AsType[*review.NoLayerError](err); ok {
		v.Note = none.Why
		return nil
	} else if err != nil {
		return err
	}
	if v.history, err = reports.history(run, layer); err != nil {
		return err
	}
	return review.Read(layer, review.InProject(run, paths), func(all *workspace.Review, part workspace.Part) error {
		v.fill(all.Summary(), part, len(paths) > 0)
		if len(part.Changes)+len(part.Repos) == 0 && v.Final {
			v.Note = review.NothingLeft(run)
		}
		return nil
	})
}

func (v *diffView) fill(summary workspace.Summary, s workspace.Part, narrowed bool) {
	style := patch.Style{Screen: true, Unfold: narrowed}
	v.Report = style.Report(v.Run, summary, workspace.Part{Notes: s.Notes})
	v.Ignored = style.Folds(s.Changes)
	// What needs a look comes first, so that a flood of files cannot push it out.
	var urgent, flagged, rest []*workspace.Change
	for _, c := range s.Changes {
		switch {
		case !style.Shown(c):
		case c.Held+c.Conflict != "":
			urgent = append(urgent, c)
		case c.Flag+c.Refused != "":
			flagged = append(flagged, c)
		default:
			rest = append(rest, c)
		}
	}
	shown := slices.Concat(urgent, flagged, rest)
	v.Omitted = max(0, len(shown)-maxFiles)
	shown = shown[:len(shown)-v.Omitted]
	if !v.Final {
		v.Digests = digests(shown, s.Repos, v.Ignored)
	}
	room := maxDiffText
	for i, entry := range style.Entries(shown) {
		text := cappedBuffer{room: room}
		if !narrowed {
			text.room = min(room, maxFileText)
		}
		printer := patch.New(&text, style)
		printer.File(shown[i])
		cut := printer.Flush() != nil
		v.Changes, room = append(v.Changes, fileView{entry, string(text.data), cut}), room-len(text.data)
	}
	room = maxDiffText
	for _, repo := range s.Repos {
		text := cappedBuffer{room: room}
		printer := patch.New(&text, style)
		printer.Commits(repo)
		cut := printer.Flush() != nil
		v.Repos, room = append(v.Repos, repoView{patch.RepoEntryOf(repo), string(text.data), cut}), room-len(text.data)
	}
}

// cappedBuffer keeps the whole lines that fit in room bytes, and then fails.
type cappedBuffer struct {
	data []byte
	room int
	full bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	n := min(len(p), b.room-len(b.data))
	if b.data = append(b.data, p[:n]...); n == len(p) {
		return n, nil
	}
	b.data, b.full = b.data[:bytes.LastIndexByte(b.data, '\n')+1], true
	return n, bytes.ErrTooLarge
}

// patch sends what `glassroom diff` writes to a file.
func (h *handler) patch(c *call, run *store.Run) error {
	paths, out := c.URL.Query()["path"], &patchWriter{w: c.w}
	err := h.withChanges(c, run, paths, func() error { return h.state.Diff(out, run.ID, glassroom.DiffOptions{Paths: paths}) })
	if err != nil && out.begun {
		panic(http.ErrAbortHandler) // half a patch must not look whole
	}
	if err == nil {
		out.begin()
	}
	return err
}

// patchWriter begins the answer only with the patch, so that an earlier error can still be sent.
type patchWriter struct {
	w     http.ResponseWriter
	begun bool
}

func (p *patchWriter) begin() {
	if !p.begun {
		p.begun = true
		begin(p.w, "text/x-diff")
	}
}

func (p *patchWriter) Write(data []byte) (int, error) {
	p.begin()
	return p.w.Write(data)
}
