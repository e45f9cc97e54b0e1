package main

import (
	"errors"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// latency has us and runsc take turns at the same command.
func latency(l *kit.Lab, s *server, runsc kit.Runtime, rounds int) (err error) {
	if err := kit.WriteBundle(l.Dir+"/once", viaShell...); err != nil {
		return err
	}
	name := kit.NewName()
	stop, err := kit.KeepAlive(runsc.Command("run", "--bundle", l.Dir+"/cat", name))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	var b sandbox
	times, err := kit.Turns(rounds,
		kit.Step{Before: s.rest, Do: func() (err error) { b, err = s.use(); return err }},
		kit.Step{Before: s.rest, Do: func() error { return s.run(b) }, After: func() error { return s.kill(b) }},
		kit.Step{Before: s.rest, Do: func() error { return kit.Run(runsc.Run(l.Dir+"/once"), "ok") }},
		kit.Step{Do: func() error { return kit.Run(runsc.Command(append([]string{"exec", name}, viaShell...)...), "ok") }},
	)
	if err != nil {
		return err
	}
	l.Compare("Warm create and first command", times[0], "`runsc run`", times[2], "ms", kit.AtMost(0.1))
	l.Compare("Command in a live sandbox", times[1], "`runsc exec`", times[3], "ms", kit.AtMost(0.4))
	return nil
}
