// Command gateway measures HTTPS through a sandbox's gateway beside mitmproxy,
// with one client and one origin, both on this machine. It runs on the host,
// and runs itself as the client. It exits 1 if a target is missed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"text/tabwriter"
	"time"
)

const (
	small        = 1 << 10
	workers      = 16
	targetRate   = 3 // times mitmproxy's
	targetMemory = 64 << 20
)

func main() {
	glassroom := flag.String("glassroom", "bin/glassroom", "the binary to measure")
	mitmdump := flag.String("mitmdump", "mitmdump", "mitmproxy's command-line program")
	span := flag.Duration("time", 3*time.Second, "how long each measurement runs")
	mib := flag.Int64("transfer", 2048, "the MiB sent each way for throughput and memory")
	flag.Parse()
	var err error
	if flag.Arg(0) == "client" {
		err = runClient()
	} else {
		err = compare(*glassroom, *mitmdump, *span, *mib<<20)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench/gateway:", err)
		os.Exit(1)
	}
}

// figures is what was measured on one route.
type figures struct {
	name             string
	rate, handshakes float64 // a second
	latency          time.Duration
	down, up         float64 // MB a second
	grew             int64   // bytes
}

func compare(glassroom, mitmdump string, span time.Duration, transfer int64) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	glassroom, err := filepath.Abs(glassroom)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "bench-gateway")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	l, err := newLab(dir)
	if err != nil {
		return err
	}
	var all []figures
	for _, start := range []func() (*route, error){
		func() (*route, error) { return l.direct(ctx) },
		func() (*route, error) { return l.mitmproxy(ctx, mitmdump) },
		func() (*route, error) { return l.glassroom(ctx, glassroom, "gvisor") },
		func() (*route, error) { return l.glassroom(ctx, glassroom, "container") },
	} {
		r, err := start()
		if err != nil {
			return err
		}
		fmt.Fprintln(os.Stderr, "measuring", r.name)
		f, err := measure(r, span, transfer)
		r.stop()
		if err != nil {
			return err
		}
		all = append(all, f)
	}
	return report(all, transfer)
}

func measure(r *route, span time.Duration, transfer int64) (f figures, err error) {
	do := func(t task, size int64) (res result) {
		if err == nil {
			res, err = r.do(t, size)
		}
		return res
	}
	memory := func(field string) (bytes int64) {
		if err == nil && r.middle != nil {
			bytes, err = r.memory(field)
		}
		return bytes
	}
	perSecond := func(res result) float64 { return float64(res.Requests) / res.Elapsed.Seconds() }
	throughput := func(res result) float64 { return float64(res.Bytes) / 1e6 / res.Elapsed.Seconds() }

	f.name = r.name
	do(task{Workers: 1}, small)
	// The transfers come first, so that the peak is theirs.
	before := memory("VmRSS")
	f.down = throughput(do(task{Workers: 1}, transfer))
	f.up = throughput(do(task{Workers: 1, Upload: transfer}, 0))
	f.grew = memory("VmHWM") - before
	f.latency = do(task{Workers: 1, Duration: span}, small).Median
	f.rate = perSecond(do(task{Workers: workers, Duration: span}, small))
	f.handshakes = perSecond(do(task{Workers: workers, Duration: span, Reconnect: true}, small))
	return f, err
}

// report takes the figures of the direct route, mitmproxy, and then ours.
func report(all []figures, transfer int64) error {
	direct, peer := all[0], all[1]
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "route\trequests/s\t× mitmproxy\tnew connections/s\tadded latency\tdown MB/s\tup MB/s\tmemory added")
	for _, f := range all {
		fmt.Fprintf(table, "%s\t%.0f\t%.1f\t%.0f\t%.2f ms\t%.0f\t%.0f\t%.1f MiB\n", f.name, f.rate, f.rate/peer.rate,
			f.handshakes, (f.latency-direct.latency).Seconds()*1000, f.down, f.up, float64(f.grew)/(1<<20))
	}
	errs := []error{table.Flush()}
	fmt.Printf("HTTP/1.1 over TLS; %d connections and 1 KiB for the rates; %d MiB each way for throughput and memory.\n", workers, transfer>>20)
	for _, f := range all[2:] {
		if f.rate < targetRate*peer.rate {
			errs = append(errs, fmt.Errorf("%s is under %d times mitmproxy's request rate", f.name, targetRate))
		}
		if f.grew >= targetMemory {
			errs = append(errs, fmt.Errorf("%s added %d MiB or more", f.name, targetMemory>>20))
		}
	}
	return errors.Join(errs...)
}
