package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

// crowd has many sandboxes alive at once, and shows that each still answers.
func crowd(s *server, count int) (err error) {
	var all []sandbox
	defer func() {
		for _, b := range all {
			err = errors.Join(err, s.kill(b))
		}
	}()
	start := time.Now()
	for range count {
		b, err := s.use(viaShell)
		if err != nil {
			return fmt.Errorf("with %d alive: %w", len(all), err)
		}
		all = append(all, b)
	}
	took := time.Since(start)
	if err := s.rest(3 * time.Second); err != nil {
		return err
	}
	var times []float64
	for _, b := range all {
		start := time.Now()
		if err := s.run(b, viaShell); err != nil {
			return err
		}
		times = append(times, time.Since(start).Seconds()*1000)
	}
	_, mib := weigh(fmt.Sprint(s.cmd.Process.Pid))
	fmt.Printf("\n%d alive at once: started in %.1f s; %.0f MiB PSS in all, %.0f MiB each; a command takes %.1f ms (median)\n",
		count, took.Seconds(), mib, mib/float64(count+warm), median(times))
	return nil
}

// weigh counts a process and all beneath it, and adds up their proportional set sizes.
func weigh(pid string) (processes, mib float64) {
	rollup, _ := os.ReadFile("/proc/" + pid + "/smaps_rollup") // a process that has ended weighs nothing
	if _, rest, ok := strings.Cut(string(rollup), "\nPss:"); ok {
		_, _ = fmt.Sscan(rest, &mib)
	}
	processes, mib = 1, mib/1024
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			n, size := weigh(child)
			processes, mib = processes+n, mib+size
		}
	}
	return processes, mib
}

// gauge is something that must not grow with the cycles. slack is its noise.
type gauge struct {
	name  string
	slack float64
	read  func() (float64, error)
}

func gauges(s *server) []gauge {
	pid := fmt.Sprint(s.cmd.Process.Pid)
	metric := func(series string, unit float64) func() (float64, error) {
		return func() (float64, error) { n, err := s.metric(series); return n / unit, err }
	}
	return []gauge{
		{"descriptors", 4, metric("process_open_fds", 1)},
		{"goroutines", 8, metric("go_goroutines", 1)},
		{"processes", 8, func() (float64, error) { n, _ := weigh(pid); return n, nil }},
		{"mounts", 0, func() (float64, error) {
			mounts, err := os.ReadFile("/proc/" + pid + "/mountinfo")
			return float64(bytes.Count(mounts, []byte("\n"))), err
		}},
		{"disk, KiB", 64, func() (float64, error) { return diskUse(s.state) }},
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
			b, err := s.use(viaShell)
			if err = errors.Join(err, s.kill(b)); err != nil {
				return nil, 0, err
			}
		}
		took, err = time.Since(start), s.rest(3*time.Second)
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
