package web

import (
	"bytes"
	"errors"
	"hash/crc32"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/patch"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/review"
)

// What one diff holds. Asking for a path gives its files all the room.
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

func (h *handler) lockLayer(run *store.Run) (unlock func()) {
	lock := &h.layers[crc32.ChecksumIEEE([]byte(run.ID))%uint32(len(h.layers))]
	lock.Lock()
	return lock.Unlock
}

// fullPaths reads paths as a diff names them. They only choose among changes,
// and are never opened.
func fullPaths(run *store.Run, names []string) (paths review.Paths, err error) {
	if len(names) > maxPathCount || slices.Contains(names, "") {
		return nil, refusal.New(http.StatusBadRequest, "give up to %d paths, none of them empty", maxPathCount)
	}
	for _, name := range names {
		if !filepath.IsAbs(name) {
			name = filepath.Join(run.Info().Project, name)
		}
		paths = append(paths, filepath.Clean(name))
	}
	return paths, nil
}

// selection is the part of a review that a caller asked for.
type selection struct {
	summary workspace.Summary
	workspace.Part
}

func choose(r *workspace.Review, paths review.Paths) (selection, error) {
	part, err := paths.Choose(r)
	if err != nil {
		return selection{}, refusal.New(http.StatusNotFound, "the run has no unapplied change at one of those paths; its diff lists what it has")
	}
	return selection{r.Summary(), part}, nil
}

// look gives show the changes at the request's paths. It does not hold the run.
func (h *handler) look(c *call, run *store.Run, show func(selection)) error {
	paths, err := fullPaths(run, c.URL.Query()["path"])
	if err != nil {
		return err
	}
	defer h.lockLayer(run)()
	if err := c.Context().Err(); err != nil {
		return err
	}
	w, err := review.Open(run)
	if err != nil {
		return err
	}
	r, err := w.Review()
	if err != nil {
		return err
	}
	defer r.Close()
	chosen, err := choose(r, paths)
	if err == nil {
		show(chosen)
	}
	return err
}

func (h *handler) diff(c *call) error {
	run, err := h.readable(c)
	if err != nil {
		return err
	}
	view := diffView{Report: patch.Report{Run: run.ID}, Changes: []fileView{}, Final: !run.Info().State.Live()}
	err = h.look(c, run, func(s selection) {
		view.fill(s, c.URL.Query().Has("path"))
		if len(s.Changes)+len(s.Repos) == 0 && view.Final {
			view.Note = review.NothingLeft(run)
		}
	})
	if none, ok := errors.AsType[*review.NoLayerError](err); ok {
		view.Note = none.Why
	} else if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, view)
}

func (v *diffView) fill(s selection, narrowed bool) {
	style := patch.Style{Screen: true, Unfold: narrowed}
	v.Report = style.Report(v.Run, s.summary, workspace.Part{Notes: s.Notes})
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
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	n := min(len(p), b.room-len(b.data))
	if b.data = append(b.data, p[:n]...); n == len(p) {
		return n, nil
	}
	b.data = b.data[:bytes.LastIndexByte(b.data, '\n')+1]
	return n, bytes.ErrTooLarge
}

// patch sends what `glassroom diff` writes to a file.
func (h *handler) patch(c *call) error {
	run, err := h.readable(c)
	if err != nil {
		return err
	}
	return conflictIfNoLayer(h.look(c, run, func(s selection) {
		begin(c.w, "text/x-diff")
		printer := patch.New(c.w, patch.Style{Unfold: c.URL.Query().Has("path")})
		if printer.Diff(s.Part); printer.Flush() != nil {
			panic(http.ErrAbortHandler) // half a patch must not look whole
		}
	}))
}

func conflictIfNoLayer(err error) error {
	if none, ok := errors.AsType[*review.NoLayerError](err); ok {
		return refusal.New(http.StatusConflict, "%s", none.Why)
	}
	return err
}

type applyRequest struct {
	Paths []string `json:"paths"`
	Risky bool     `json:"risky"`
}

func (h *handler) apply(c *call) error {
	run, err := h.readable(c)
	if err != nil {
		return err
	}
	if err := c.needPerson("apply"); err != nil {
		return err
	}
	asked, err := readBody[applyRequest](c)
	if err != nil {
		return err
	}
	if asked.Paths != nil && len(asked.Paths) == 0 {
		return refusal.New(http.StatusBadRequest, "paths is empty; leave it out to apply everything")
	}
	paths, err := fullPaths(run, asked.Paths)
	if err != nil {
		return err
	}
	if run.Info().State.Live() {
		return refusal.New(http.StatusConflict, "run %s is still running; wait for it to end", run.ID)
	}
	if err := review.MayApply(run, asked.Risky); err != nil {
		return refusal.New(http.StatusConflict, "%s", err)
	}
	var result workspace.Result
	err = func() error {
		defer h.lockLayer(run)()
		return review.With(run, nil, func(w *workspace.Workspace) (err error) {
			result, err = w.Apply(applyOptions(paths, asked.Risky))
			return err
		})
	}()
	if errors.Is(err, store.ErrBusy) {
		return refusal.New(http.StatusConflict, "%s", err)
	} else if err != nil {
		return conflictIfNoLayer(err)
	}
	return reply(c.w, http.StatusOK, result)
}

func applyOptions(paths review.Paths, risky bool) workspace.ApplyOptions {
	if len(paths) == 0 {
		return workspace.ApplyOptions{Risky: risky}
	}
	changes, repos := map[*workspace.Change]bool{}, map[*workspace.Repo]bool{}
	return workspace.ApplyOptions{
		Risky:    risky,
		Pick:     func(c *workspace.Change) bool { return changes[c] },
		PickRepo: func(r *workspace.Repo) bool { return repos[r] },
		Choose: func(r *workspace.Review) error {
			chosen, err := choose(r, paths)
			for _, c := range chosen.Changes {
				changes[c] = true
			}
			for _, repo := range chosen.Repos {
				repos[repo] = true
			}
			return err
		},
	}
}
