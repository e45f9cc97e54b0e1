package jail

import (
	"cmp"
	"errors"
	"os"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Group is the jails of one sandbox. It has the part of an isolation.Instance that all kinds share.
type Group struct {
	Jails []*Process

	broken  chan error
	once    sync.Once
	readers sync.WaitGroup

	ours []*os.File // the supervisor's ends of what Socket and Pipe have made
	err  error
}

// StartGroup starts a jail for each helper. Only the first is RootOwned.
func StartGroup(owner *Identity, options isolation.Options, helpers ...helper.Program) (*Group, error) {
	g := &Group{broken: make(chan error, 1)}
	for _, program := range helpers {
		p, err := Start(program, owner, options)
		if err != nil {
			g.Stop()
			return nil, err
		}
		g.Jails, options.RootOwned = append(g.Jails, p), false
	}
	if owner.Spare {
		owner.prepareView(g.Jails[len(g.Jails)-1].program)
	}
	return g, nil
}

// Launch is StartGroup on the host.
func Launch(options isolation.Options, helpers ...helper.Program) (*Group, error) {
	owner, err := NewIdentity()
	if err != nil {
		return nil, err
	}
	return StartGroup(owner, options, helpers...)
}

// PIDs lists the jails' processes.
func (g *Group) PIDs() (pids []int) {
	for _, p := range g.Jails {
		pids = append(pids, p.PID())
	}
	return pids
}

// OK keeps the first error of setting the jails up, and reports whether this one is nil.
// Setting up goes on after an error, so that its caller checks once, with Err.
func (g *Group) OK(err error) bool {
	g.err = cmp.Or(g.err, err)
	return err == nil
}

// Err returns that error. If there is one, it closes the supervisor's ends.
func (g *Group) Err() error {
	if g.err != nil {
		for _, f := range g.ours {
			f.Close()
		}
	}
	return g.err
}

// Socket joins the supervisor to a jail.
func (g *Group) Socket(p *Process, kind int) (*os.File, setup.FD) {
	ours, theirs, err := setup.SocketPair(kind)
	return g.keep(p, ours, theirs, err)
}

// Pipe leads from a jail to the supervisor.
func (g *Group) Pipe(p *Process) (*os.File, setup.FD) {
	ours, theirs, err := os.Pipe()
	return g.keep(p, ours, theirs, err)
}

func (g *Group) keep(p *Process, ours, theirs *os.File, err error) (*os.File, setup.FD) {
	if !g.OK(err) {
		return nil, 0
	}
	g.ours = append(g.ours, ours)
	return ours, p.Parcel.Add(theirs)
}

// Go runs a reader of the jails, for which Stop waits. If it fails, the sandbox is broken.
func (g *Group) Go(read func() error) {
	g.readers.Go(func() {
		if err := read(); err != nil {
			g.Fail(err)
		}
	})
}

// Observe returns a pipe on which a jail is to report its observations.
func (g *Group) Observe(p *Process, observe func(wall.Observation)) setup.FD {
	source, fd := g.Pipe(p)
	g.Go(func() error {
		defer source.Close()
		return wall.Relay(source, observe)
	})
	return fd
}

// AwaitReady waits for a byte from each jail. If one ends before all have sent theirs, it
// ends the rest, which might wait for ever, and returns the cause.
func (g *Group) AwaitReady() error {
	failed := make(chan *Process, 2*len(g.Jails))
	for _, p := range g.Jails {
		go func() {
			if _, err := p.RecvByte(); err == nil {
				failed <- nil
				<-p.done
			}
			failed <- p
		}()
	}
	for range g.Jails {
		first := <-failed
		if first == nil {
			continue
		}
		g.Kill()
		// What was noticed first may be only an echo of another's failure.
		causes := []error{first.Cause()}
		for _, p := range g.Jails {
			if cause := p.Cause(); p != first && len(p.stderr) > 0 {
				causes = append(causes, cause)
			}
		}
		return errors.Join(causes...)
	}
	return nil
}

// Broken yields the first failure, unless the sandbox is being taken down.
func (g *Group) Broken() <-chan error { return g.broken }

// Fail reports a failure.
func (g *Group) Fail(err error) { g.once.Do(func() { g.broken <- err }) }

// ExpectEnd drops later failures.
func (g *Group) ExpectEnd() { g.once.Do(func() {}) }

// Watch makes it a failure for these jails to end.
func (g *Group) Watch(jails ...*Process) {
	for _, p := range jails {
		go func() {
			<-p.done
			g.Fail(p.Cause())
		}()
	}
}

// Kill ends the jails, without waiting.
func (g *Group) Kill() {
	for _, p := range g.Jails {
		p.Kill()
	}
}

// Stop ends the jails, and waits until they are gone and all that they sent has been read.
func (g *Group) Stop() {
	g.ExpectEnd()
	g.Kill()
	for _, p := range g.Jails {
		p.Owner.Close()
		p.Destroy()
	}
	g.AwaitReaders()
}

// AwaitReaders returns when those that Go has started have.
func (g *Group) AwaitReaders() { g.readers.Wait() }
