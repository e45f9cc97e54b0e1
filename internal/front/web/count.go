package web

import (
	"context"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

const (
	maxCounts = 4096
	// countTime is how long one request may read records to count. The next goes on from there.
	countTime = 500 * time.Millisecond
)

// count is a record's blocked actions and alerts, as far as it has been read.
type count struct {
	mu              sync.Mutex
	at              place
	blocked, alerts int64
}

func (n *count) add(e audit.Event) {
	switch {
	case e.Kind == audit.Alert && !e.Repeat:
		n.alerts++
	case e.Kind != audit.Alert && timeline.Refused(e):
		n.blocked += e.Times()
	}
}

// counted fills in the counts of a live or crashed run. Only one that has exited has stored its own.
func (h *handler) counted(ctx context.Context, run *store.Run, view runView) runView {
	if view.State == store.Exited || view.Sealed {
		return view
	}
	n := h.counts.of(run)
	n.mu.Lock()
	defer n.mu.Unlock()
	// A record that cannot be read must not hide its run. The timeline says what is wrong with it.
	_ = h.advance(ctx, &n.at, run, func(e audit.Event, _ int) bool { n.add(e); return true })
	view.Blocked, view.Alerts = n.blocked, int(n.alerts)
	return view
}
