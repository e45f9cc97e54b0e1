package runner

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
)

// ReadLog reads the records of one sandbox's runs, which are given oldest first. It leaves out routine reads.
func (c Config) ReadLog(ctx context.Context, runs []string, q fleet.LogQuery) ([]fleet.LogEntry, error) {
	entries := []fleet.LogEntry{}
	for _, run := range runs {
		if found, err := c.Store.Get(run); err != nil {
			continue // its record has been removed
		} else if len(found.Info().EncryptTo) > 0 {
			return nil, refusal.New(http.StatusForbidden, "the sandbox's record is encrypted, and the server cannot read it (audit.encrypt_to)")
		}
		for e, err := range (glassroom.State{Dir: c.Store.Dir()}).Events(ctx, run, false) {
			if err != nil && !errors.Is(err, audit.ErrMalformed) {
				return nil, err
			} else if err != nil || timeline.Routine(e, "") || timeline.Sample(e) {
				continue
			}
			if entry := entryOf(e); q.Selects(entry.Time, entry.Level, entry.Message) {
				entries = append(entries, entry)
			}
			if len(entries) > q.Limit {
				entries = entries[1:]
			} else if len(entries) == q.Limit && !q.Backward {
				return entries, nil
			}
		}
	}
	if q.Backward {
		slices.Reverse(entries)
	}
	return entries, nil
}

func entryOf(e audit.Event) fleet.LogEntry {
	level := "info"
	switch {
	case e.Kind == audit.Alert:
		level = "error"
	case timeline.Refused(e):
		level = "warn"
	case e.Kind == audit.FileRead || e.Kind == audit.FileWrite:
		level = "debug"
	}
	fields := map[string]string{"logger": string(e.Kind), "run": e.Run}
	if e.Verdict != "" {
		fields["verdict"] = string(e.Verdict)
	}
	message := fmt.Sprintf("%.500s", timeline.Describe(e))
	if e.Kind == audit.RunStart {
		message = "the sandbox started" // where its image is stored is the operator's business
	}
	return fleet.LogEntry{Time: e.Time.UTC(), Level: level, Message: message, Fields: fields}
}
