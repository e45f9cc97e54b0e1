// Command gateway measures HTTPS through a sandbox's gateway beside mitmproxy,
// with one client and one origin, both on this machine. It runs on the host,
// and runs itself as the client.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

const (
	small        = 1 << 10
	workers      = 16
	targetMemory = 64 << 20
)

func main() {
	if len(os.Args) == 2 && os.Args[1] == "client" {
		if err := runClient(); err != nil {
			fmt.Fprintln(os.Stderr, "bench/gateway:", err)
			os.Exit(1)
		}
		return
	}
	rounds := flag.Int("rounds", 3, "how often each route is measured")
	span := flag.Duration("time", time.Second, "how long each rate is measured for")
	mib := flag.Int64("transfer", 700, "the MiB sent each way in each round")
	kit.Main("gateway", func(l *kit.Lab) error { return compare(l, *rounds, *span, *mib<<20) })
}

// figures is what was measured on one route.
type figures struct {
	rate, latency, down, up kit.Samples
	grew                    int64 // bytes, in all the transfers
}

func compare(bench *kit.Lab, rounds int, span time.Duration, transfer int64) error {
	if rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l, err := newLab(bench.Dir)
	if err != nil {
		return err
	}
	var routes []*route
	for _, start := range []func() (*route, error){
		func() (*route, error) { return l.mitmproxy(ctx) },
		func() (*route, error) { return l.glassroom(ctx, bench.Glassroom, "gvisor") },
		func() (*route, error) { return l.glassroom(ctx, bench.Glassroom, "container") },
	} {
		r, err := start()
		if err != nil {
			return err
		}
		defer r.stop()
		routes = append(routes, r)
	}
	all, err := measure(routes, rounds, span, transfer)
	if err != nil {
		return err
	}
	peer := all[0]
	for i, f := range all[1:] {
		name := "`" + routes[i+1].name + "`"
		bench.Compare("HTTPS requests, "+name, f.rate, "mitmproxy", peer.rate, "a second", kit.AtLeast(5))
		bench.Compare("HTTPS download, "+name, f.down, "mitmproxy", peer.down, "MB/s", kit.AtLeast(1))
		bench.Compare("HTTPS upload, "+name, f.up, "mitmproxy", peer.up, "MB/s", kit.AtLeast(1))
		bench.Compare("One HTTPS request, "+name, f.latency, "mitmproxy", peer.latency, "ms", kit.Target{})
		fmt.Printf("%s: %d MiB each way added %.1f MiB to the supervisor\n", name, int64(rounds)*transfer>>20, float64(f.grew)/(1<<20))
		if f.grew >= targetMemory {
			err = errors.Join(err, fmt.Errorf("%s added %d MiB or more", name, targetMemory>>20))
		}
	}
	return err
}

// measure has the routes take turns.
func measure(routes []*route, rounds int, span time.Duration, transfer int64) (all []figures, err error) {
	all = make([]figures, len(routes))
	each := func(rounds int, turn func(*route, *figures)) {
		for range rounds {
			for i, r := range routes {
				turn(r, &all[i])
			}
		}
	}
	do := func(r *route, t task, size int64) (res result) {
		if err == nil {
			res, err = r.do(t, size)
		}
		return res
	}
	memory := func(r *route, field string) (bytes int64) {
		if err == nil {
			bytes, err = r.memory(field)
		}
		return bytes
	}
	throughput := func(res result) float64 { return float64(res.Bytes) / 1e6 / res.Elapsed.Seconds() }

	// The transfers come first, so that the peak is theirs.
	each(1, func(r *route, f *figures) {
		do(r, task{Workers: 1}, small)
		f.grew = -memory(r, "VmRSS")
	})
	each(rounds, func(r *route, f *figures) {
		f.down = append(f.down, throughput(do(r, task{Workers: 1}, transfer)))
		f.up = append(f.up, throughput(do(r, task{Workers: 1, Upload: transfer}, 0)))
	})
	each(1, func(r *route, f *figures) { f.grew += memory(r, "VmHWM") })
	each(rounds, func(r *route, f *figures) {
		f.latency = append(f.latency, do(r, task{Workers: 1, Duration: span}, small).Median.Seconds()*1000)
		res := do(r, task{Workers: workers, Duration: span}, small)
		f.rate = append(f.rate, float64(res.Requests)/res.Elapsed.Seconds())
	})
	return all, err
}
