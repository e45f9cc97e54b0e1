package fleet

import (
	"strings"
	"time"
)

// LogEntry is an event of a sandbox's record, in words.
type LogEntry struct {
	Time    time.Time `json:"timestamp"`
	Level   string    `json:"level"`
	Message string    `json:"message"`
	// Fields has the event's kind as "logger", and its verdict, rule and run.
	Fields map[string]string `json:"fields"`
}

// LogQuery selects some entries of a log.
type LogQuery struct {
	// From is the earliest time, or with Backward the latest. Zero is none.
	From     time.Time `json:"from,omitzero"`
	Backward bool      `json:"backward,omitempty"`
	Limit    int       `json:"limit"`
	// Level is the least that is wanted, and Search a text that the message has.
	Level  string `json:"level,omitempty"`
	Search string `json:"search,omitempty"`
}

// LogLevels are in rising order.
var LogLevels = map[string]int{"debug": 1, "info": 2, "warn": 3, "error": 4}

// Selects takes no notice of Limit.
func (q LogQuery) Selects(at time.Time, level, message string) bool {
	at = at.Truncate(time.Millisecond)
	inTime := q.From.IsZero() || !q.Backward && !at.Before(q.From) || q.Backward && !at.After(q.From)
	return inTime && LogLevels[level] >= LogLevels[q.Level] && strings.Contains(message, q.Search)
}
