package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
)

// gauge is something that must not grow with the cycles. slack is its noise.
type gauge struct {
	name  string
	slack float64
	read  func() (float64, error)
}

func gauges(s *server) []gauge {
	pid := fmt.Sprint(s.PID())
	metric := func(series string, unit float64) func() (float64, error) {
		return func() (float64, error) { n, err := s.Metric(series); return n / unit, err }
	}
	return []gauge{
		{"descriptors", 4, metric("process_open_fds", 1)},
		{"goroutines", 8, metric("go_goroutines", 1)},
		{"processes", 8, func() (float64, error) { return float64(len(jail.Descendants(s.PID()))), nil }},
		{"mounts", 0, func() (float64, error) {
			mounts, err := os.ReadFile("/proc/" + pid + "/mountinfo")
			return float64(bytes.Count(mounts, []byte("\n"))), err
		}},
		{"disk, KiB", 64, func() (float64, error) { return diskUse(s.State) }},
		{"server's memory, MiB", 16, metric("process_resident_memory_bytes", 1<<20)},
	}
}

func diskUse(dir string) (kib float64, err error) {
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			kib += float64(info.Sys().(*syscall.Stat_t).Blocks) / 2
		}
		return err
	})
	return kib, err
}

// churn creates, uses and kills sandboxes, and compares the server at rest before and after.
func churn(s *server, cycles int) error {
	all := gauges(s)
	after := func(cycles int) (values []float64, took time.Duration, err error) {
		start := time.Now()
		for range cycles {
			b, err := s.use()
			if err = errors.Join(err, s.Kill(b)); err != nil {
				return nil, 0, err
			}
		}
		took, err = time.Since(start), s.settle()
		for _, g := range all {
			value, readErr := g.read()
			values, err = append(values, value), errors.Join(err, readErr)
		}
		return values, took, err
	}
	before, _, err := after(2 * keptRecords)
	if err != nil {
		return err
	}
	now, took, err := after(cycles)
	if err != nil {
		return err
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer out.Flush()
	fmt.Fprintf(out, "\n%d cycles in %.0f s\tbefore\tafter\tmay grow by\n", cycles, took.Seconds())
	for i, g := range all {
		fmt.Fprintf(out, "%s\t%.0f\t%.0f\t%.0f\n", g.name, before[i], now[i], g.slack)
		if now[i] > before[i]+g.slack {
			err = errors.Join(err, fmt.Errorf("%s grew from %.0f to %.0f", g.name, before[i], now[i]))
		}
	}
	return err
}
