package main

import (
	"errors"
	"fmt"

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
	var inside kit.Samples
	fromInside := func() error {
		ms, err := s.timeInside(b)
		inside = append(inside, ms)
		return errors.Join(err, s.kill(b))
	}
	times, err := kit.Turns(rounds,
		kit.Step{Before: s.rest, Do: func() (err error) { b, err = s.use(); return err }},
		kit.Step{Before: s.rest, Do: func() error { return s.run(b) }, After: fromInside},
		kit.Step{Before: s.rest, Do: func() error { return kit.Run(runsc.Run(l.Dir+"/once"), "ok") }},
		kit.Step{Do: func() error { return kit.Run(runsc.Command(append([]string{"exec", name}, viaShell...)...), "ok") }},
	)
	if err != nil {
		return err
	}
	l.Compare("Warm create and first command", times[0], "`runsc run`", times[2], "ms", kit.AtMost(0.17))
	// kit.Turns has dropped its first round.
	l.Compare("Command through the server", times[1], "the same, started from inside", inside[1:], "ms", kit.AtMost(1.3))
	l.Compare("Command in a live sandbox", times[1], "`runsc exec`", times[3], "ms", kit.Target{})
	return nil
}

// timer starts its arguments with vfork and exec, and waits. It prints the milliseconds
// of a second run, after the pause that kit.Turns makes before each step.
const timer = `import os, sys, time
for _ in range(2):
    time.sleep(0.1)
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
    took = time.perf_counter() - start
print(took * 1000)`

// timeInside is how long the command takes for a program in the sandbox that starts it.
func (s *server) timeInside(b sandbox) (ms float64, err error) {
	out, err := s.output(b, append([]string{"python3", "-c", timer}, viaShell...))
	if err == nil {
		_, err = fmt.Sscanf(out, "ok\nok\n%f", &ms)
	}
	return ms, err
}
