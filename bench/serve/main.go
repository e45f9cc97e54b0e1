// Command serve measures `glassroom serve`: a warm create, a command, many
// sandboxes at once, and what many cycles leave behind. It runs on the
// host, as root, which runsc needs.
package main

import (
	"errors"
	"flag"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

func main() {
	rounds := flag.Int("rounds", 21, "how often each start and command is timed; 0 skips that")
	alive := flag.Int("alive", 100, "how many sandboxes run at once; 0 skips that")
	cycles := flag.Int("cycles", 1000, "how many sandboxes are created, used and killed; 0 skips that")
	kit.Main("serve", func(l *kit.Lab) error { return measure(l, *rounds, *alive, *cycles) })
}

func measure(l *kit.Lab, rounds, alive, cycles int) error {
	runsc, clean, err := l.Runsc()
	if err != nil {
		return err
	}
	defer clean()
	s, err := startServer(l, max(alive, 1))
	if err != nil {
		return err
	}
	if rounds > 0 {
		err = latency(l, s, runsc.Bare(), rounds)
	}
	if alive > 0 {
		err = errors.Join(err, crowd(l, s, runsc, alive))
	}
	if cycles > 0 {
		err = errors.Join(err, churn(s, cycles))
	}
	return errors.Join(err, s.Stop())
}
