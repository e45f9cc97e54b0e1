package timeline

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Describe words an event, but for its time, kind and verdict, as one safe line.
func Describe(e audit.Event) string {
	text := subject(e)
	if notes := details(e); notes != "" {
		text += "  (" + notes + ")"
	}
	if e.Repeat {
		text += fmt.Sprintf("  again ×%d", e.Times())
	} else if e.Count > 1 && e.Kind != audit.Loss {
		text += fmt.Sprintf("  ×%d", e.Count)
	}
	return plain.Line(strings.TrimSpace(text))
}

func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), separator)
}

// when returns text if cond is true.
func when(cond bool, text string) string {
	if cond {
		return text
	}
	return ""
}

func subject(e audit.Event) string {
	switch e.Kind {
	case audit.RunStart:
		return cmp.Or(Command(e.Argv), e.Target)
	case audit.ProcessExec:
		return Command(append([]string{e.Target}, e.Argv[min(1, len(e.Argv)):]...))
	case audit.RunEnd, audit.ProcessExit:
		end := when(e.Op == audit.OpCrash, "crashed")
		if e.Exit != nil {
			end = fmt.Sprint("exited ", *e.Exit)
		}
		return join(" ", e.Target, end)
	case audit.Loss:
		return fmt.Sprintf("%d lost by %s", e.Times(), e.Target)
	}
	return join(" ",
		when(e.Op != "open" && e.Op != "rename", e.Op), e.Method, e.Query, e.Secret, when(e.Secret != "", "for"), e.Target,
		when(e.To != "", "→ "+e.To), when(e.Status != 0, fmt.Sprint("→ ", e.Status)), when(e.Answer != "", "→ "+e.Answer),
		fmt.Sprintf("%.200s", e.Body))
}

func details(e audit.Event) string {
	t, r := e.Tokens, e.Resources
	tokensIn := t.Input + t.CacheRead + t.CacheWrite
	actor := when(e.Exe != "" && e.Kind != audit.ProcessExec && e.Kind != audit.ProcessExit, path.Base(e.Exe))
	unsent := e.Kind == audit.Approval || e.Kind == audit.ToolCall && e.Verdict == audit.Blocked
	return join(", ",
		e.Reason,
		when(e.Verdict != audit.Allowed && e.Rule != "default" && !strings.Contains(e.Reason, e.Rule), e.Rule),
		cmp.Or(e.Errno, when(e.Outcome == audit.Failed, "failed")),
		e.Signal,
		when(e.Script != "", "for "+e.Script),
		e.Isolation,
		when(e.Image != "", join(" ", "image", e.Image, e.ImageDigest)),
		when(e.Protocol != "tcp", e.Protocol),
		e.Model,
		when(t != audit.Tokens{}, fmt.Sprintf("%s%d tokens in, %d out", when(t.Estimated, "about "), tokensIn, t.Output)),
		when(e.USD != 0, fmt.Sprintf("$%.4f", e.USD)),
		when(e.Sent != 0 && !unsent, "sent "+Size(e.Sent)),
		when(e.Sent != 0 && unsent, "body of "+Size(e.Sent)),
		when(e.Bytes != 0, "received "+Size(e.Bytes)),
		when(e.Millis != 0, Span(time.Duration(e.Millis)*time.Millisecond)),
		when(r.CPUMillis != 0, "CPU "+Span(time.Duration(r.CPUMillis)*time.Millisecond)),
		when(r.Memory != 0, "memory "+Size(r.Memory)),
		when(r.Processes != 0, fmt.Sprint(r.Processes, " processes")),
		join(" ", actor, when(e.PID != 0, fmt.Sprint("pid ", e.PID))),
		when(e.Truncated, "cut short"),
	)
}

// State words where a run is in its life, as one safe line.
func State(info store.Info) string {
	switch {
	case info.Outcome() != "":
		return info.Outcome()
	case info.Evidence && !info.State.Live():
		return "contained"
	case info.State == store.Exited && info.Exit != nil:
		return fmt.Sprint("exited ", *info.Exit)
	}
	return plain.Line(string(info.State))
}

// Command writes arguments so that their bounds can be seen, as a shell would
// take them. The result may still contain control characters.
func Command(argv []string) string {
	words := slices.Clone(argv)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n\"'\\$`!*?[]{}()<>|&;#~") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// Size writes a number of bytes, rounded.
func Size(n int64) string {
	if n < 1024 {
		return fmt.Sprint(n, " B")
	}
	value, unit := float64(n)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}

// Span writes a length of time, rounded.
func Span(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
