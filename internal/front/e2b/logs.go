package e2b

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"net/http"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
)

// parseLogQuery finds the time, in Unix milliseconds, in the parameter that is named.
func parseLogQuery(c *call, timeName string) (fleet.LogQuery, error) {
	query := c.URL.Query()
	from, fromErr := number(c, timeName, 0, 0, math.MaxInt64/int64(time.Millisecond))
	limit, err := number(c, "limit", maxLogEntries, 0, math.MaxInt32)
	q := fleet.LogQuery{
		Backward: query.Get("direction") == "backward", Limit: maxLogEntries, Level: query.Get("level"), Search: query.Get("search"),
	}
	if limit > 0 {
		q.Limit = min(int(limit), maxLogEntries)
	}
	if from > 0 {
		q.From = time.UnixMilli(from)
	}
	if q.Level != "" && fleet.LogLevels[q.Level] == 0 {
		err = badRequest("level is debug, info, warn or error")
	}
	return q, errors.Join(fromErr, err)
}

type logs[T any] struct {
	Logs []T `json:"logs"`
}

func (s *Server) readLogs(c *call, timeName, level string) ([]fleet.LogEntry, error) {
	q, err := parseLogQuery(c, timeName)
	if err != nil {
		return nil, err
	}
	if q.Level == "" {
		q.Level = level
	}
	entries, err := s.fleet.Logs(c.Context(), c.key, c.PathValue("id"), q)
	return append([]fleet.LogEntry{}, entries...), err
}

func (s *Server) sandboxLogs(c *call) error {
	entries, err := s.readLogs(c, "cursor", "debug")
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, logs[fleet.LogEntry]{entries})
}

type logLine struct {
	Timestamp time.Time `json:"timestamp"`
	Line      string    `json:"line"`
}

// sandboxLogLines is the first version of sandboxLogs. The CLI asks it once, so files must not crowd out the rest.
func (s *Server) sandboxLogLines(c *call) error {
	entries, err := s.readLogs(c, "start", "info")
	if err != nil {
		return err
	}
	lines := make([]logLine, len(entries))
	for i, e := range entries {
		fields := map[string]string{"level": e.Level, "message": e.Message}
		maps.Copy(fields, e.Fields)
		line, _ := json.Marshal(fields) // strings always encode
		lines[i] = logLine{e.Time, string(line)}
	}
	return reply(c.w, http.StatusOK, struct {
		logs[logLine]
		Entries []fleet.LogEntry `json:"logEntries"`
	}{logs[logLine]{lines}, entries})
}
