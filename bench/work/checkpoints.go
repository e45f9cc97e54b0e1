package main

import (
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// compareCheckpoints times a job twice in one run, with checkpoints and without. The first pass pays for watching.
// The second starts while what the first wrote is being copied.
func (w *workshop) compareCheckpoints(j job) error {
	if err := w.prepare(); err != nil {
		return err
	}
	switched := *w.Lab
	switched.Glassroom = w.Dir + "/glassroom-with-switches"
	if err := kit.Run(exec.Command("go", "build", "-tags=faults", "-o", switched.Glassroom, "./cmd/glassroom"), ""); err != nil {
		return err
	}
	longer := *w
	longer.Lab, longer.rounds, j.again = &switched, 2*w.rounds, kit.AtMost(1.1)
	for _, isolation := range []string{"gvisor", "container"} {
		with, without := longer.withCheckpoints(isolation, true), longer.withCheckpoints(isolation, false)
		if err := longer.measure(j, []*place{with, without}); err != nil {
			return err
		}
		for pass, name := range j.passes() {
			w.Compare(name+" with checkpoints, `"+isolation+"`", with.times[pass], "none", without.times[pass], "ms", j.again)
		}
	}
	return nil
}

// withCheckpoints is a sandbox that fails a turn unless it has taken some, or with on false has taken none.
func (w *workshop) withCheckpoints(isolation string, on bool) *place {
	p := w.sandboxed(isolation)
	command, after := p.command, p.after
	p.command = func(argv []string) (*exec.Cmd, error) {
		cmd, err := command(argv)
		if !on {
			cmd.Env = append(cmd.Env, "GLASSROOM_WALLS_OFF=checkpoints")
		}
		return cmd, err
	}
	p.after = func() error {
		if taken, _ := filepath.Glob(w.Dir + "/state/runs/*/checkpoints/1"); len(taken) > 0 != on {
			return fmt.Errorf("with checkpoints %v, the run has taken %q", on, taken)
		}
		return after()
	}
	return p
}
