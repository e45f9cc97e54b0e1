package guest

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/hashicorp/yamux"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func tcpAddr(addr netip.Addr, port int) *net.TCPAddr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, uint16(port)))
}

// dialInside reaches a server inside, whichever of its addresses it chose.
func dialInside(port int, remote bool) (net.Conn, error) {
	addrs := []netip.Addr{loopback4, netip.IPv6Loopback(), netplan.Sandbox}
	if remote {
		addrs = []netip.Addr{netplan.Sandbox, loopback4, netip.IPv6Loopback()}
	}
	var first error
	for _, addr := range addrs {
		conn, err := net.DialTCP("tcp", nil, tcpAddr(addr, port))
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

// forward hands each connection to a port of localhost to the supervisor.
func forward(session *yamux.Session, port int) error {
	listener, err := net.ListenTCP("tcp", tcpAddr(loopback4, port))
	if err != nil {
		return err
	}
	go relay(session, listener, port)
	// Clients try both addresses of localhost; a kernel may lack the second.
	if listener, err := net.ListenTCP("tcp", tcpAddr(netip.IPv6Loopback(), port)); err == nil {
		go relay(session, listener, port)
	}
	return nil
}

func relay(session *yamux.Session, listener *net.TCPListener, port int) {
	// After a restore, the next supervisor asks for the port again.
	go func() {
		<-session.CloseChan()
		listener.Close()
	}()
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		stream, err := session.OpenStream()
		if err != nil {
			return
		}
		if err := binary.Write(stream, binary.BigEndian, uint16(port)); err != nil {
			conn.Close()
			continue
		}
		go control.Splice(stream, conn)
	}
}
