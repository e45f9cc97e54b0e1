// Command serve measures `glassroom serve`: a warm create and a command beside
// bare runsc's, many sandboxes at once, and what many cycles leave behind. It
// runs on the host, as root, which runsc needs. It exits 1 if a target is missed.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func main() {
	glassroom := flag.String("glassroom", "bin/glassroom", "the binary to measure")
	rounds := flag.Int("rounds", 21, "how often each start and command is timed; 0 skips that")
	alive := flag.Int("alive", 100, "how many sandboxes run at once; 0 skips that")
	cycles := flag.Int("cycles", 1000, "how many sandboxes are created, used and killed; 0 skips that")
	flag.Parse()
	if err := measure(*glassroom, *rounds, *alive, *cycles); err != nil {
		fmt.Fprintln(os.Stderr, "bench/serve:", err)
		os.Exit(1)
	}
}

func measure(glassroom string, rounds, alive, cycles int) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("run this as root, which runsc needs")
	}
	dir, err := os.MkdirTemp("", "bench-serve")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.RemoveTree(dir)) }()
	s, err := startServer(glassroom, dir+"/state", max(alive, 1))
	if err != nil {
		return err
	}
	if rounds > 0 {
		err = errors.Join(latency(s, dir, rounds, viaShell), latency(s, dir, rounds, direct))
	}
	if alive > 0 {
		err = errors.Join(err, crowd(s, alive))
	}
	if cycles > 0 {
		err = errors.Join(err, churn(s, cycles))
	}
	return errors.Join(err, s.stop())
}
