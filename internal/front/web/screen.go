package web

import (
	"errors"
	"net/http"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/screen"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// maxPictures bounds the memory of the pictures that are being taken.
const maxPictures = 4

type desktopView struct {
	Running bool `json:"running"`
	Width   int  `json:"width,omitempty"`
	Height  int  `json:"height,omitempty"`
}

// desktop counts a screen that cannot be shown as running, so that the page asks for it, and is told why.
func (h *handler) desktop(c *call, run *store.Run) error {
	size, err := screen.Size(c.Context(), run)
	return reply(c.w, http.StatusOK, desktopView{Running: !errors.Is(err, screen.ErrNone), Width: size.X, Height: size.Y})
}

func (h *handler) screen(c *call, run *store.Run) error {
	slots := h.pictures.ofKeys
	if c.Decides {
		slots = h.pictures.ofPeople
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-c.Context().Done():
		return c.Context().Err()
	}
	picture, err := screen.PNG(c.Context(), run)
	if errors.Is(err, screen.ErrNone) {
		return c.done(nil)
	} else if err != nil {
		return refusal.New(http.StatusBadGateway, "%s", err)
	}
	begin(c.w, "image/png")
	_, _ = c.w.Write(picture) // if this fails, the caller has gone
	return nil
}
