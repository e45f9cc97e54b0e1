package supervisor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxPortConnections bounds published and forwarded connections together.
const maxPortConnections = 1024

type portsPart struct {
	slots     chan struct{}
	accepting sync.Once
	offered   []uint16 // on localhost inside, for allow rules

	mu        sync.Mutex
	listeners []net.Listener
}

func (s *Sandbox) openPorts() error {
	s.ports.slots = make(chan struct{}, maxPortConnections)
	s.onClose(func() error {
		s.ports.mu.Lock()
		defer s.ports.mu.Unlock()
		for _, listener := range s.ports.listeners {
			listener.Close()
		}
		return nil
	})
	for _, port := range s.policy.Network.Forward {
		if err := s.ask(s.alive, &control.Request{Op: control.OpForward, Port: int(port)}); err != nil {
			return fmt.Errorf("network.forward: port %d: %w", port, err)
		}
	}
	if len(s.policy.Network.Forward) > 0 {
		s.ports.accepting.Do(func() { go s.acceptForwarded() })
	}
	if err := s.offerOnLocalhost(s.policy); err != nil {
		return err
	}
	for _, ports := range s.policy.Network.Publish {
		hostPort, err := s.Publish(int(ports.Inside), int(ports.Host))
		if err != nil {
			return err
		}
		s.notice(fmt.Sprintf("port %d is at http://127.0.0.1:%d", ports.Inside, hostPort))
	}
	return nil
}

// offerOnLocalhost has the guest init listen on those ports of a policy's allow rules on which it does not yet.
func (s *Sandbox) offerOnLocalhost(p *policy.Policy) error {
	for port, host := range p.Network.LocalhostPorts() {
		if slices.Contains(s.ports.offered, port) {
			continue
		}
		if err := s.ask(s.alive, &control.Request{Op: control.OpForward, Port: int(port)}); err != nil {
			return fmt.Errorf("network.allow: offering %s on port %d of localhost: %w", host, port, err)
		}
		s.ports.offered = append(s.ports.offered, port)
		s.ports.accepting.Do(func() { go s.acceptForwarded() })
	}
	return nil
}

// Publish offers a port inside on the host's loopback, and returns the host's
// port. A hostPort of zero takes any free one.
func (s *Sandbox) Publish(port, hostPort int) (int, error) {
	if s.isWasm() {
		return 0, errclass.Unsupported("a wasm sandbox has no network, and so no port to publish; use `isolation: gvisor`")
	}
	if port < 1 || port > 65535 || hostPort < 0 || hostPort > 65535 {
		return 0, errors.New("a port is a number from 1 to 65535")
	}
	s.ports.mu.Lock()
	defer s.ports.mu.Unlock()
	if s.alive.Err() != nil {
		return 0, s.ending()
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: hostPort})
	if err != nil {
		return 0, fmt.Errorf("publishing port %d: %w; choose another with HOSTPORT:%d, or any free one with 0:%[3]d", port, err, port)
	}
	s.ports.listeners = append(s.ports.listeners, listener)
	go s.acceptPublished(listener, port)
	return listener.Addr().(*net.TCPAddr).Port, s.run.Update(func(info *store.Info) {
		info.Ports = append(info.Ports, store.Port{Inside: port, Host: listener.Addr().String()})
	})
}

func (s *Sandbox) acceptPublished(listener *net.TCPListener, port int) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, for now
			continue
		}
		s.inSlot(conn, func() {
			stream, err := s.openRequest(s.alive, &control.Request{Op: control.OpDial, Port: port, Remote: s.image.isService})
			if err != nil {
				return
			}
			defer stream.Close()
			s.events.Record(audit.Event{
				Kind: audit.NetConnect, Verdict: audit.Allowed, Op: "publish", Protocol: "tcp",
				Target: "localhost:" + strconv.Itoa(port), Rule: "network.publish",
			})
			s.splice(stream, conn)
		})
	}
}

// acceptForwarded serves the streams that the guest init opens. It may be the
// workload's by now, so the port that it names is checked again.
func (s *Sandbox) acceptForwarded() {
	for {
		stream, err := s.session.AcceptStream()
		if err != nil {
			return
		}
		s.inSlot(stream, func() {
			var port uint16
			if binary.Read(stream, binary.BigEndian, &port) != nil {
				return
			}
			if host, ok := s.current().Network.LocalhostPorts()[port]; ok {
				s.gateway.ServeLocalhost(stream, host, port)
				return
			}
			e := audit.Event{Kind: audit.NetConnect, Op: "forward", Protocol: "tcp", Target: "localhost:" + strconv.Itoa(int(port))}
			i := slices.Index(s.policy.Network.Forward, port)
			if i < 0 {
				e.Verdict, e.Rule, e.Reason = audit.Blocked, "default", "not in network.forward"
				s.events.Record(e)
				return
			}
			e.Verdict, e.Rule = audit.Allowed, fmt.Sprintf("network.forward[%d]", i)
			conn, err := dialHostLoopback(int(port))
			if err != nil {
				e.Outcome, e.Reason = audit.Failed, "nothing listens on the host"
			}
			s.events.Record(e)
			if err == nil {
				s.splice(stream, conn)
			}
		})
	}
}

func dialHostLoopback(port int) (*net.TCPConn, error) {
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv6loopback, Port: port})
	}
	return conn, nil
}

// inSlot serves a connection in the background, or turns it away if too many are open.
func (s *Sandbox) inSlot(conn io.Closer, serve func()) {
	select {
	case s.ports.slots <- struct{}{}:
		go func() {
			defer func() { <-s.ports.slots }()
			defer conn.Close()
			serve()
		}()
	default:
		conn.Close()
	}
}

func (s *Sandbox) splice(stream io.ReadWriteCloser, conn *net.TCPConn) {
	spliced := make(chan struct{})
	defer close(spliced)
	go func() {
		select {
		case <-s.done:
			conn.Close()
		case <-spliced:
		}
	}()
	control.Splice(stream, conn)
}
