package kit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Figure is a measurement of ours beside a peer's.
type Figure struct {
	// Bench is the program that took it.
	Bench            string
	Work, Peer, Unit string
	Ours, Theirs     float64
	Ratio            float64
	Target           Target
	// Host, unless zero, is what the same work takes with no sandbox, and OverHost is the ratio of ours to it.
	Host, OverHost float64
}

// Target bounds a ratio. The zero value is no target.
type Target struct {
	Bound float64
	Floor bool
}

// AtMost is the target of a cost.
func AtMost(bound float64) Target { return Target{Bound: bound} }

// AtLeast is the target of a rate.
func AtLeast(bound float64) Target { return Target{Bound: bound, Floor: true} }

func (t Target) String() string {
	switch {
	case t.Bound == 0:
		return ""
	case t.Floor:
		return fmt.Sprint("≥ ", t.Bound)
	}
	return fmt.Sprint("≤ ", t.Bound)
}

// Used is the share of its allowance that a figure with a target takes. Over 1, it misses.
func (f Figure) Used() float64 {
	if f.Target.Floor {
		return f.Target.Bound / f.Ratio
	}
	return f.Ratio / f.Target.Bound
}

// Missed reports whether the figure has a target and misses it.
func (f Figure) Missed() bool { return f.Target.Bound != 0 && f.Used() > 1 }

// Compare adds a figure.
func (l *Lab) Compare(work string, ours Samples, peer string, theirs Samples, unit string, target Target) {
	l.figures = append(l.figures, Figure{
		Bench: l.name, Work: work, Peer: peer, Unit: unit, Ours: ours.Median(), Theirs: theirs.Median(), Ratio: ours.Over(theirs), Target: target,
	})
}

// AddHost gives the last figure the host's own measurements.
func (l *Lab) AddHost(ours, host Samples) {
	last := &l.figures[len(l.figures)-1]
	last.Host, last.OverHost = host.Median(), ours.Over(host)
}

// Table is the figures in Markdown. It has a column for the host if any figure needs one.
func Table(figures []Figure) string {
	var table strings.Builder
	row := func(cells ...string) { table.WriteString("| " + strings.Join(cells, " | ") + " |\n") }
	heads := []string{"Work", "Glassroom", "Beside", "Ratio", "Target"}
	if slices.ContainsFunc(figures, func(f Figure) bool { return f.Host != 0 }) {
		heads = append(heads, "The host, and the ratio to it")
	}
	row(heads...)
	table.WriteString(strings.Repeat("|---", len(heads)) + "|\n")
	for _, f := range figures {
		ratio := fmt.Sprintf("%.2f", f.Ratio)
		if f.Missed() {
			ratio = "**" + ratio + ", missed**"
		}
		host := ""
		if f.Host != 0 {
			host = fmt.Sprintf("%s, %.1f", amount(f.Host, f.Unit), f.OverHost)
		}
		cells := []string{f.Work, amount(f.Ours, f.Unit), f.Peer + ", " + amount(f.Theirs, f.Unit), ratio, f.Target.String(), host}
		row(cells[:len(heads)]...)
	}
	return table.String()
}

// ParseRow reads the work, the peer, the ratio and the target from a row of a Table. It fails for a row with no target.
func ParseRow(row string) (f Figure, ok bool) {
	cells := strings.Split(row, "|")
	if len(cells) < 6 {
		return f, false
	}
	var sign string
	_, ratioErr := fmt.Sscan(strings.Trim(strings.ReplaceAll(cells[4], ",", " "), " *"), &f.Ratio)
	_, targetErr := fmt.Sscan(cells[5], &sign, &f.Target.Bound)
	peer, _, _ := strings.CutLast(cells[3], ", ")
	f.Work, f.Peer, f.Target.Floor = strings.TrimSpace(cells[1]), strings.TrimSpace(peer), sign == "≥"
	if strings.Contains(cells[4], "missed") && !f.Missed() { // by less than the row's rounding
		const nudge = 0.001
		if f.Target.Floor {
			f.Ratio -= nudge
		} else {
			f.Ratio += nudge
		}
	}
	return f, ratioErr == nil && targetErr == nil
}

func amount(value float64, unit string) string {
	if unit == "ms" && value >= 1000 {
		value, unit = value/1000, "s"
	}
	decimals := 0
	if value < 10 {
		decimals = 2
	} else if value < 100 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64) + " " + unit
}

func (l *Lab) report(file string) (err error) {
	if len(l.figures) == 0 {
		return nil
	}
	fmt.Print(Table(l.figures))
	var lines strings.Builder
	for _, f := range l.figures {
		if err = errors.Join(err, json.NewEncoder(&lines).Encode(f)); f.Missed() {
			err = errors.Join(err, fmt.Errorf("%s is %.2f × %s; the target is %s", f.Work, f.Ratio, f.Peer, f.Target))
		}
	}
	if file == "" {
		return err
	}
	out, openErr := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if openErr != nil {
		return errors.Join(err, openErr)
	}
	_, writeErr := out.WriteString(lines.String())
	return errors.Join(err, writeErr, out.Close())
}

// ReadFigures reads what -figures wrote.
func ReadFigures(from io.Reader) (figures []Figure, err error) {
	for lines := json.NewDecoder(from); lines.More(); {
		var f Figure
		if err := lines.Decode(&f); err != nil {
			return nil, err
		}
		figures = append(figures, f)
	}
	return figures, nil
}
