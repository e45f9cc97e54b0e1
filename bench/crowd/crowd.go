package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

const (
	// spareMemory, in MiB, is left to the rest of the machine.
	spareMemory = 2048
	// settling is how long a sandbox takes to give back the memory that only its start needed.
	settling = 5 * time.Second
	// stopTimeout is that of the packaged systemd unit.
	stopTimeout = 20 * time.Minute
)

// crowd is the sandboxes that are alive at once.
type crowd struct {
	lab    *kit.Lab
	server *server
	all    []kubetest.Sandbox
}

func (c *crowd) among(work string) string { return fmt.Sprintf("%s, with %d alive", work, len(c.all)) }

// grow creates the sandboxes, measures them at rest, and then has each answer.
func (c *crowd) grow(count int, idle time.Duration) error {
	time.Sleep(settling)
	before, total, err := hostMemory()
	if err != nil {
		return err
	}
	for len(c.all) < count {
		if err := c.add(); err != nil {
			return fmt.Errorf("with %d alive: %w", len(c.all), err)
		}
	}
	time.Sleep(settling)
	if err := c.measureIdle(idle); err != nil {
		return err
	}
	after, _, err := hostMemory()
	if err != nil {
		return err
	}
	each, share := kit.Samples{(before - after) / float64(count)}, kit.Samples{total / float64(count)}
	c.lab.Compare(c.among("Memory of each"), each, "its share of the machine", share, "MiB", kit.AtMost(1))
	return c.askEach()
}

func (c *crowd) add() error {
	available, _, err := hostMemory()
	if err != nil {
		return err
	}
	if available < spareMemory {
		return fmt.Errorf("only %.0f MiB are free; end other programs, or give a lower -alive", available)
	}
	b, err := c.server.create()
	if b.SandboxID != "" {
		c.all = append(c.all, b)
	}
	return err
}

func (c *crowd) measureIdle(idle time.Duration) error {
	pids := append(jail.Descendants(c.server.PID()), c.server.PID())
	before, _ := usage(pids)
	began := time.Now()
	time.Sleep(idle)
	after, threads := usage(pids)
	used, machine := kit.Samples{1000 * (after - before).Seconds() / time.Since(began).Seconds()}, kit.Samples{1000 * float64(runtime.NumCPU())}
	c.lab.Compare(c.among("Processors in use at rest"), used, "the machine", machine, "millicores", kit.Target{})
	descriptors, err := c.server.Metric("process_open_fds")
	fmt.Printf("%d sandboxes have %d processes and %d threads, and the server has %.0f descriptors\n", len(c.all), len(pids), threads, descriptors)
	return err
}

// askEach has every sandbox serve its page, and run a command that shows which one it is.
func (c *crowd) askEach() error {
	var times kit.Samples
	for _, b := range c.all {
		if err := times.Time(func() error { return c.server.getPage(b) }); err != nil {
			return err
		}
		if id, err := c.server.Sh(b, "echo $E2B_SANDBOX_ID"); err != nil || id != b.SandboxID {
			return errors.Join(fmt.Errorf("sandbox %s says that it is %q", b.SandboxID, id), err)
		}
	}
	fmt.Printf("each served its page, in %.1f ms (median) and %.1f ms at most, and ran a command\n", times.Median(), slices.Max(times))
	return nil
}

// stop times the server's stop, which must save every sandbox.
func (c *crowd) stop() error {
	var took kit.Samples
	if err := took.Time(c.server.Stop); err != nil {
		return err
	}
	if saved, err := os.ReadDir(c.server.State + "/server/paused"); len(saved) != len(c.all) {
		return errors.Join(fmt.Errorf("the stop saved %d sandboxes of %d", len(saved), len(c.all)), err)
	}
	allowed := kit.Samples{float64(stopTimeout.Milliseconds())}
	c.lab.Compare(c.among("A stop that saves each"), took, "the unit's timeout", allowed, "ms", kit.AtMost(1))
	return nil
}

func (c *crowd) killAll() (err error) {
	for _, b := range c.all {
		err = errors.Join(err, c.server.Kill(b))
	}
	return err
}
