// Command publish writes the figures that the benchmarks gave into the manual, as tables and a plot.
// Its arguments name the benchmarks that were run; the other tables stay as they are. It runs on the
// host, from the top of the repository.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

func main() {
	figures := flag.String("figures", "bin/figures.jsonl", "the file that the benchmarks added their figures to")
	docs := flag.String("docs", "docs", "the folder of performance.md")
	flag.Parse()
	if err := publish(*figures, *docs, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench/publish:", err)
		os.Exit(1)
	}
}

func publish(file, docs string, run []string) error {
	from, err := os.Open(file)
	if err != nil {
		return err
	}
	defer from.Close()
	figures, err := kit.ReadFigures(from)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	name := filepath.Join(docs, "performance.md")
	old, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	page, err := fill(string(old), figures, run)
	if err != nil {
		return fmt.Errorf("%s is unchanged: %w", name, err)
	}
	svg := plot(targetsIn(page))
	return errors.Join(os.WriteFile(name, []byte(page), 0o644), os.WriteFile(filepath.Join(docs, "performance.svg"), []byte(svg), 0o644))
}

// A benchmark's table stands between a line with its name and the next closing line.
const (
	opening = "<!-- bench/"
	closing = "<!-- end -->\n"
)

// fill replaces the table of each benchmark that gave figures. It fails if one that was run gave none.
func fill(page string, figures []kit.Figure, run []string) (string, error) {
	parts := strings.Split(page, opening)
	left := slices.Clone(figures)
	for i, part := range parts[1:] {
		bench, rest, _ := strings.Cut(part, " -->\n")
		_, after, closed := strings.Cut(rest, closing)
		if !closed {
			return "", fmt.Errorf("the table of bench/%s has no %q after it", bench, closing)
		}
		own := slices.DeleteFunc(slices.Clone(left), func(f kit.Figure) bool { return f.Bench != bench })
		if len(own) == 0 && slices.Contains(run, bench) {
			return "", fmt.Errorf("bench/%s gave no figures; mend what it reported, and run it again", bench)
		} else if len(own) == 0 {
			continue
		}
		left = slices.DeleteFunc(left, func(f kit.Figure) bool { return f.Bench == bench })
		parts[i+1] = bench + " -->\n" + kit.Table(own) + closing + after
	}
	if len(left) > 0 {
		return "", fmt.Errorf("it has no place for the figures of bench/%s; add the lines %q and %q", left[0].Bench, opening+left[0].Bench+" -->", closing)
	}
	return strings.Join(parts, opening), nil
}

// targetsIn reads from the tables what the plot needs, so that it also shows the benchmarks that were not run.
func targetsIn(page string) (figures []kit.Figure) {
	for _, part := range strings.Split(page, opening)[1:] {
		bench, rest, _ := strings.Cut(part, " -->\n")
		table, _, _ := strings.Cut(rest, closing)
		for row := range strings.Lines(table) {
			if f, ok := kit.ParseRow(row); ok {
				f.Bench = bench
				figures = append(figures, f)
			}
		}
	}
	return figures
}
