package main

import (
	"errors"
	"fmt"
	"os"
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
	peer   *container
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
	if err := c.peer.restore(); err != nil {
		return err
	}
	time.Sleep(settling)
	if err := errors.Join(c.measureIdle(idle), c.peer.end()); err != nil {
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

// measureIdle gives each sandbox its part of what the server uses.
func (c *crowd) measureIdle(idle time.Duration) error {
	ours := append(jail.Descendants(c.server.PID()), c.server.PID())
	theirs, err := c.peer.pids()
	if err != nil {
		return err
	}
	began, oursBefore, theirsBefore := time.Now(), processorTime(ours), processorTime(theirs)
	time.Sleep(idle)
	millicores := func(used time.Duration, sandboxes int) kit.Samples {
		return kit.Samples{1000 * used.Seconds() / time.Since(began).Seconds() / float64(sandboxes)}
	}
	oursEach, theirsEach := millicores(processorTime(ours)-oursBefore, len(c.all)), millicores(processorTime(theirs)-theirsBefore, 1)
	c.lab.Compare(c.among("Processor time of each at rest"), oursEach, "runsc", theirsEach, "millicores", kit.Target{})
	descriptors, err := c.server.Metric("process_open_fds")
	fmt.Printf("%d sandboxes have %d processes, %d threads and %.0f of the server's descriptors\n",
		len(c.all), len(ours), countThreads(ours), descriptors)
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
