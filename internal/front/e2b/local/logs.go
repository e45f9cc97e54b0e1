package local

import (
	"context"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Logs has those of an ended sandbox too, for as long as its records are kept.
func (b *Backend) Logs(ctx context.Context, key keys.Key, id string, q fleet.LogQuery) ([]fleet.LogEntry, error) {
	if s := b.find(id); s != nil && s.owner == key.ID && !q.Backward {
		if info := s.Info(); q.From.After(info.Started) && !info.Interrupted { // as a client that follows the log asks
			return b.config.ReadLog(ctx, []string{info.Run}, q)
		}
	}
	runs, err := b.config.Store.List()
	if err != nil {
		return nil, err
	}
	slices.SortFunc(runs, func(a, b *store.Run) int { return a.Info().Started.Compare(b.Info().Started) })
	var ids []string
	for _, run := range runs {
		if info := run.Info(); info.Sandbox == id && info.Owner == key.ID {
			ids = append(ids, run.ID)
		}
	}
	if _, err := b.Get(ctx, key, id); err != nil && ids == nil {
		return nil, err
	}
	return b.config.ReadLog(ctx, ids, q)
}
