package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

// latency has the server, a program inside and runsc take turns at the same command.
func latency(l *kit.Lab, s *server, runsc kit.Runtime, rounds int) error {
	if err := kit.WriteBundle(l.Dir+"/once", viaShell...); err != nil {
		return err
	}
	var b kubetest.Sandbox
	var inside kit.Samples
	fromInside := func() error {
		var ms float64
		out, err := s.Sh(b, timer)
		if err == nil {
			_, err = fmt.Sscanf(out, "ok\nok\n%f", &ms)
		}
		inside = append(inside, ms)
		return errors.Join(err, s.Kill(b))
	}
	times, err := kit.Turns(rounds,
		kit.Step{Before: s.awaitPool, Do: func() (err error) { b, err = s.use(); return err }},
		kit.Step{Before: s.awaitPool, Do: func() error { return s.run(b) }, After: fromInside},
		kit.Step{Before: s.awaitPool, Do: func() error { return kit.Run(runsc.Run(l.Dir+"/once"), "ok") }},
	)
	if err != nil {
		return err
	}
	l.Compare("Warm create and first command", times[0], "`runsc run`", times[2], "ms", kit.AtMost(0.17))
	// kit.Turns has dropped its first round.
	l.Compare("Command through the server", times[1], "the same, started from inside", inside[1:], "ms", kit.AtMost(1.3))
	return nil
}

// timer starts viaShell with vfork and exec, and waits. It prints the milliseconds
// of a second run, after the pause that kit.Turns makes before each step.
var timer = `exec python3 -c 'import os, sys, time
for _ in range(2):
    time.sleep(0.1)
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
    took = time.perf_counter() - start
print(took * 1000)' '` + strings.Join(viaShell, "' '") + "'"
