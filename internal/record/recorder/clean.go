package recorder

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// The limits of an event's fields, in bytes. JSON may write a byte as six, and
// all together stay under chain.MaxLine even then.
const (
	maxPath = 8 << 10
	maxText = 1 << 10
	maxWord = 256
	maxArgv = 128 << 10
	argCost = 4 // what an argument counts beyond its bytes
)

// clean makes an event fit to keep, and returns roughly the memory it takes.
// Secrets are masked before anything is cut, or half of one could stay.
func clean(e *audit.Event, scrub func(string) string) (size int) {
	fit := func(s string, limit int) string {
		if s == "" {
			return s
		}
		if scrub != nil {
			s = scrub(s)
		}
		s, cut := fitText(s, limit)
		e.Truncated = e.Truncated || cut
		size += len(s)
		return s
	}
	for _, s := range []*string{&e.Target, &e.To, &e.Exe, &e.Cwd, &e.Script} {
		*s = fit(*s, maxPath)
	}
	for _, s := range []*string{&e.Reason, &e.Image} {
		*s = fit(*s, maxText)
	}
	for _, s := range []*string{
		&e.Rule, &e.Op, &e.Errno, &e.Signal, &e.Protocol, &e.Query, &e.Address, &e.Method,
		&e.Secret, &e.ID, &e.Answer, &e.Model, &e.Isolation, &e.ImageDigest, &e.PolicyDigest,
	} {
		*s = fit(*s, maxWord)
	}
	e.Body = fit(e.Body, maxPath)
	argv, room := e.Argv, maxArgv-len(e.Body)
	e.Argv = nil
	for _, arg := range argv {
		if room -= argCost; room < 0 {
			e.Truncated = true
			break
		}
		arg = fit(arg, room)
		e.Argv, room = append(e.Argv, arg), room-len(arg)
	}
	// JSON has no way to write these, and one would fail the whole write.
	if math.IsNaN(e.USD) || math.IsInf(e.USD, 0) {
		e.USD, e.Truncated = 0, true
	}
	if year := e.Time.Year(); year < 1970 || year > 9000 {
		e.Time = time.Now()
	}
	e.Time, e.Last = e.Time.UTC(), time.Time{}
	return size + eventCost + 16*len(e.Argv)
}

// eventCost is about the size of an audit.Event.
const eventCost = 700

// fitText cuts s to limit bytes. It spells out bytes that are not UTF-8, which
// JSON would all turn into one and the same character.
func fitText(s string, limit int) (fitted string, cut bool) {
	if len(s) <= limit && utf8.ValidString(s) {
		return s, false
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		piece := s[:size]
		if r == utf8.RuneError && size == 1 {
			piece = fmt.Sprintf(`\x%02x`, s[0])
		}
		if out.Len()+len(piece) > limit {
			return out.String(), true
		}
		out.WriteString(piece)
		s = s[size:]
	}
	return out.String(), false
}
