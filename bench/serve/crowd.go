package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

// The memory of one more sandbox is what the total grows by, for each, from few of them to many.
const few, many = 5, 25

// crowd weighs one more idle sandbox beside runsc's, then has count alive at once and shows that each answers.
func crowd(l *kit.Lab, s *server, runsc kit.Runtime, count int) (err error) {
	if count < many {
		return fmt.Errorf("-alive must be 0, or at least %d", many)
	}
	theirs, err := oneMoreOfRunsc(runsc, l.Dir+"/cat")
	if err != nil {
		return err
	}
	var all []kubetest.Sandbox
	defer func() {
		for _, b := range all {
			err = errors.Join(err, s.Kill(b))
		}
	}()
	grow := func(to int) (float64, error) {
		for len(all) < to {
			b, err := s.use()
			if err != nil {
				return 0, fmt.Errorf("with %d alive: %w", len(all), err)
			}
			all = append(all, b)
		}
		err := s.settle()
		return kit.Weigh(s.PID()), err
	}
	ours, err := oneMore(grow)
	if err != nil {
		return err
	}
	l.Compare("Memory of one more idle sandbox", ours, "runsc", theirs, "MiB", kit.AtMost(2.0))
	mib, err := grow(count)
	var times kit.Samples
	for i := 0; i < count && err == nil; i++ {
		err = times.Time(func() error { return s.run(all[i]) })
	}
	if err == nil {
		fmt.Printf("%d alive at once take %.0f MiB in all; a command takes %.1f ms (median)\n", count, mib, times.Median())
	}
	return err
}

// oneMore takes a function that brings the sandboxes to a number and weighs them all.
func oneMore(grow func(to int) (mib float64, err error)) (kit.Samples, error) {
	before, err := grow(few)
	if err != nil {
		return nil, err
	}
	after, err := grow(many)
	return kit.Samples{(after - before) / (many - few)}, err
}

// oneMoreOfRunsc counts the sandboxes' own processes: `runsc run`, which only waits, is left out.
func oneMoreOfRunsc(runsc kit.Runtime, bundle string) (mib kit.Samples, err error) {
	if err := kit.WriteBundle(bundle, "/bin/cat"); err != nil {
		return nil, err
	}
	var stops []func() error
	defer func() {
		for _, stop := range stops {
			err = errors.Join(err, stop())
		}
	}()
	var pids []int
	return oneMore(func(to int) (float64, error) {
		for len(stops) < to {
			cmd := runsc.Run(bundle)
			stop, err := kit.KeepAlive(cmd)
			if err != nil {
				return 0, err
			}
			stops, pids = append(stops, stop), append(pids, jail.Children(cmd.Process.Pid)...)
		}
		time.Sleep(idle)
		return kit.Weigh(pids...), nil
	})
}
