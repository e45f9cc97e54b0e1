// Command crowd measures `glassroom serve` with a template whose web server is running: a cold create
// beside `runsc restore`, and then hundreds of such sandboxes at once. It runs on the host, as root,
// which runsc needs.
package main

import (
	"errors"
	"flag"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

func main() {
	rounds := flag.Int("rounds", 41, "how often a create is timed")
	alive := flag.Int("alive", 500, "how many sandboxes run at once; 0 skips that")
	idle := flag.Duration("idle", 30*time.Second, "for how long their use of the processors is measured")
	kit.Main("crowd", func(l *kit.Lab) error { return measure(l, *rounds, *alive, *idle) })
}

func measure(l *kit.Lab, rounds, alive int, idle time.Duration) error {
	runsc, clean, err := l.Runsc()
	if err != nil {
		return err
	}
	defer clean()
	bundle := l.Dir + "/bundle"
	if err := makeRoot(bundle + "/rootfs"); err != nil {
		return err
	}
	peer, err := saveRunsc(runsc.Bare(), bundle)
	if err != nil {
		return err
	}
	s, err := startServer(l, bundle+"/rootfs", alive+1)
	if err != nil {
		return err
	}
	c := &crowd{lab: l, server: s, peer: peer}
	compare := func(work string, target kit.Target) error {
		times, err := kit.Turns(rounds, s.createStep(), kit.Step{Do: peer.restore, After: peer.end})
		if err == nil {
			l.Compare(work, times[0], "`runsc restore`", times[1], "ms", target)
		}
		return err
	}
	err = compare("Cold create from a template, to the first reply", kit.AtMost(1.5))
	if err != nil || alive == 0 {
		return errors.Join(err, s.Stop())
	}
	if err = c.grow(alive, idle); err == nil {
		err = compare(c.among("Cold create"), kit.Target{})
	}
	if err != nil {
		return errors.Join(err, c.killAll(), s.Stop())
	}
	return c.stop()
}
