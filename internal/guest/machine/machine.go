// Package machine is process 1 of a sandbox's virtual machine. It readies the
// kernel, builds a container around the guest init, and reports what that sees.
// It runs inside the wall, and nothing outside trusts it.
package machine

import (
	"bufio"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/container"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/vm"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Main is the program of a machine's process 1.
func Main() {
	// What follows would wreck a host.
	var root unix.Statfs_t
	if os.Getpid() != 1 || unix.Statfs("/", &root) != nil || root.Type != unix.RAMFS_MAGIC {
		stop(errors.New("this is a helper that only Glassroom can start"))
	}
	stop(serve())
}

// stop ends the machine, whose kernel does not outlive its process 1. The host reads the cause from the console.
func stop(cause error) {
	fmt.Fprintln(os.Stderr, cause)
	_ = unix.IoctlSetInt(2, unix.TCSBRK, 1) // until it has been sent
	os.Exit(1)
}

type machine struct {
	container *container.Nested
	// ended is closed when the container is gone and cause is set.
	ended chan struct{}
	cause string
	// unsaved is what went wrong in the last SaveRoot.
	unsaved  atomic.Pointer[string]
	clockSet atomic.Bool
}

func serve() error {
	m := &machine{ended: make(chan struct{})}
	err := liftLimits()
	if err == nil {
		// It starts while the rest is readied.
		m.container, err = container.LaunchNested()
	}
	if err != nil {
		return err
	}
	orders, err := openPort(vm.OrdersPort)
	if err != nil {
		return err
	}
	session, err := control.Guest(orders)
	if err != nil {
		return err
	}
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return err
		}
		go m.handle(stream)
	}
}

func (m *machine) handle(stream io.ReadWriteCloser) {
	defer stream.Close()
	in := bufio.NewReader(stream)
	order, _ := in.ReadByte() // zero is no order
	switch vm.Order(order) {
	case vm.Boot:
		m.run(in, stream)
	case vm.Await:
		<-m.ended
		answer(stream, m.cause)
	case vm.SaveRoot:
		m.unsaved.Store(new(""))
		if err := saveRoot(untilClosed(stream, in)); err != nil {
			m.unsaved.Store(new(err.Error()))
		}
	case vm.ConfirmRoot:
		answer(stream, *m.unsaved.Load())
	case vm.SetClock:
		var now int64
		if binary.Read(in, binary.BigEndian, &now) == nil {
			setClock(time.Unix(0, now), !m.clockSet.Swap(true))
		}
	}
}

// untilClosed fails its writes once the host has closed its own half of a stream.
func untilClosed(stream io.WriteCloser, in io.Reader) io.Writer {
	go func() {
		_, _ = io.Copy(io.Discard, in)
		stream.Close()
	}()
	return stream
}

// answer fails only when the host is gone, and the machine with it.
func answer(to io.Writer, text string) {
	_, _ = io.WriteString(to, strings.ReplaceAll(text, "\n", "; ")+"\n")
}

// run lasts as long as the container does.
func (m *machine) run(in io.Reader, stream io.WriteCloser) {
	// The container is observed from before it is known to have started.
	observations, sink := io.Pipe()
	reports := wall.NewReporter(sink, func() { stop(errors.New("the record was lost")) })
	var s vm.Settings
	kills, err := watchKills(m.container.PIDs()[0], reports.Report)
	if err == nil {
		err = gob.NewDecoder(in).Decode(&s)
	}
	if err == nil {
		err = m.boot(&s, in, reports.Report)
	}
	if err != nil {
		answer(stream, err.Error())
		return
	}
	answer(stream, "")
	go func() {
		m.cause = (<-m.container.Broken()).Error()
		m.container.Destroy()
		if kills.finish() {
			m.cause = vm.OutOfMemory
		}
		unix.Sync() // what was written through mappings
		reports.Close()
	}()
	_, err = io.Copy(stream, observations)
	if observations.CloseWithError(err); err == nil {
		close(m.ended) // only now, since the host then ends the machine
	}
}

func (m *machine) boot(s *vm.Settings, saved io.Reader, observe func(wall.Observation)) error {
	if !s.Restore {
		saved = nil
	}
	spec := &s.Nest.Spec
	// Each of these waits on the kernel or the host.
	steps := []func() error{
		func() error { return seed(s.Seed) },
		raiseLink,
		func() error { return confine(m.container.PIDs()[0], spec.Limits) },
		func() error { return mountRoot(&s.Nest, saved) },
	}
	results := make(chan error)
	for _, step := range steps {
		go func() { results <- step() }()
	}
	port, err := openPort(vm.ControlPort)
	for range steps {
		err = errors.Join(err, <-results)
	}
	if err = errors.Join(err, lockKernel()); err != nil {
		return err
	}
	return m.container.Boot(&s.Nest, port, observe)
}
