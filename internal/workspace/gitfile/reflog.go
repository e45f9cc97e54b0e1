package gitfile

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Stash is the ref whose log is the list of stashes.
const Stash = "refs/stash"

// LogEntry is one move of a ref. An empty id is none.
type LogEntry struct {
	Old, New    string
	Name, Email string
	Time        int64
	Zone        int16 // hours times 100, plus minutes
	Message     string
}

// ParseLog parses a reflog, oldest first. Like git, it skips the lines that are not entries.
func ParseLog(data []byte, h Hash) (log []LogEntry) {
	for line := range strings.Lines(string(data)) {
		var e LogEntry
		var rest, when string
		line, e.Message, _ = strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		e.Old, rest, _ = strings.Cut(line, " ")
		e.New, rest, _ = strings.Cut(rest, " ")
		e.Name, rest, _ = strings.Cut(rest, " <")
		e.Email, rest, _ = strings.Cut(rest, "> ")
		when, rest, _ = strings.Cut(rest, " ")
		zone, _ := strconv.ParseInt(rest, 10, 16)
		var err error
		if e.Time, err = strconv.ParseInt(when, 10, 48); err == nil && h.IsID(e.Old) && h.IsID(e.New) {
			e.Zone = int16(zone)
			log = append(log, e.tidy())
		}
	}
	return log
}

// tidy makes an entry safe to store in either format.
func (e LogEntry) tidy() LogEntry {
	// In a reftable, an entry must fit in a block of 4 KiB.
	text := func(s string, longest int, barred string) string {
		return strings.Map(func(r rune) rune {
			if r < ' ' || strings.ContainsRune(barred, r) {
				return -1
			}
			return r
		}, fmt.Sprintf("%.*s", longest, s))
	}
	e.Name, e.Email, e.Message = text(e.Name, 100, "<>"), text(e.Email, 100, "<>"), text(e.Message, 500, "")
	for _, id := range []*string{&e.Old, &e.New} {
		if strings.Trim(*id, "0") == "" {
			*id = ""
		}
	}
	e.Time, e.Zone = max(e.Time, 1), e.Zone%2400
	return e
}

func (h Hash) orZero(id string) string { return cmp.Or(id, strings.Repeat("0", 2*int(h))) }

func appendLog(data []byte, h Hash, entries ...LogEntry) []byte {
	for _, e := range entries {
		e = e.tidy()
		data = fmt.Appendf(data, "%s %s %s <%s> %d %+05d\t%s\n",
			h.orZero(e.Old), h.orZero(e.New), e.Name, e.Email, e.Time, e.Zone, e.Message)
	}
	return data
}
