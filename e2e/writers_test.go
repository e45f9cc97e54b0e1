package e2e

import (
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

// writersEach runs a test in each mode, on every kind of isolation, as every user.
func writersEach(t *testing.T, modes []writers.Mode, test func(*sandboxtest.Host, writers.Setup)) {
	for _, mode := range modes {
		t.Run(string(mode), func(t *testing.T) {
			sandboxtest.Each(t, func(h *sandboxtest.Host) { test(h, writers.Setup{Mode: mode}) })
		})
	}
}

// writersInTrouble runs a test in each mode, for each way in which inotify fails. Only gvisor depends on it.
func writersInTrouble(t *testing.T, modes []writers.Mode, test func(*sandboxtest.Host, writers.Setup)) {
	for _, state := range []writers.Inotify{writers.Unavailable, writers.OutOfWatches, writers.Overflowing} {
		for _, mode := range modes {
			t.Run(string(state)+"/"+string(mode), func(t *testing.T) {
				test(sandboxtest.New(t, "gvisor", false), writers.Setup{Mode: mode, Inotify: state})
			})
		}
	}
}

func writersFromCold(t *testing.T, test func(*sandboxtest.Host, writers.Setup)) {
	for _, mode := range writers.Modes {
		t.Run(string(mode), func(t *testing.T) {
			test(sandboxtest.New(t, "gvisor", false), writers.Setup{Mode: mode, Cold: true})
		})
	}
}

func TestWritersTakeTurns(t *testing.T) {
	writersEach(t, writers.Modes, func(h *sandboxtest.Host, setup writers.Setup) { writers.TakeTurns(h, setup, 400) })
}

// A sandbox that has made few calls does not use inotify yet. These start to on the way.
func TestWritersTakeTurnsFromCold(t *testing.T) {
	writersFromCold(t, func(h *sandboxtest.Host, setup writers.Setup) { writers.TakeTurns(h, setup, 300) })
}

func TestWritersTakeTurnsWhenInotifyFails(t *testing.T) {
	writersInTrouble(t, writers.Modes, func(h *sandboxtest.Host, setup writers.Setup) { writers.TakeTurns(h, setup, 250) })
}

func TestWritersRace(t *testing.T) {
	writersEach(t, writers.Modes, func(h *sandboxtest.Host, setup writers.Setup) { writers.Race(h, setup, 16) })
}

func TestWritersRaceFromCold(t *testing.T) {
	writersFromCold(t, func(h *sandboxtest.Host, setup writers.Setup) { writers.Race(h, setup, 10) })
}

func TestWritersRaceWhenInotifyFails(t *testing.T) {
	writersInTrouble(t, writers.Modes, func(h *sandboxtest.Host, setup writers.Setup) { writers.Race(h, setup, 8) })
}

// The tests above prove nothing unless inotify does fail for a program of the host.
func TestWritersMakeInotifyFail(t *testing.T) {
	errors := map[writers.Inotify]syscall.Errno{"": 0, writers.Unavailable: syscall.EMFILE, writers.OutOfWatches: syscall.ENOSPC}
	for state, want := range errors {
		h := sandboxtest.New(t, "gvisor", false)
		cmd := h.Command(writers.Program(t))
		writers.LimitInotify(h, cmd, state)
		worker := writers.StartWorker(h, "host", cmd)
		var last fileop.Result
		for _, name := range []string{"a", "b", "c", "d"} {
			last = worker.Do(fileop.Op{Kind: fileop.Watch, Path: h.Mkdir(name)})
		}
		if last.Errno != want {
			t.Errorf("with inotify %q, a fourth watch gave %s", state, last)
		}
	}
	s := writers.Start(sandboxtest.New(t, "gvisor", false), writers.Setup{Mode: writers.Review})
	s.Host.Must(fileop.Op{Kind: fileop.Watch, Path: "noise"})
	s.Overflow()()
	s.Host.Must(fileop.Op{Kind: fileop.Await, Data: "overflow.*"})
}
