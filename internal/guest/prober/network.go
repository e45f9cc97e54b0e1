package prober

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

// Steps on sockets. Each gives up after Wait.
const (
	// Lookup asks the name server at Peer for the record of type ID of the name
	// Path, and gives any address. It fails if the name is said not to exist.
	Lookup Op = "lookup"
	// Connect connects to Peer, and does nothing more.
	Connect Op = "connect"
	// Exchange sends Data to Peer, and gives the answer.
	Exchange Op = "exchange"
)

// Peer is the other end of a socket.
type Peer struct {
	// Network is tcp, udp or unix.
	Network string
	// Host is a name, an address, or a socket's path. Only the gateway is ever
	// asked for a name's address.
	Host string
	Port uint16
	// TLS, if set, is the server name for a handshake. No certificate is checked.
	TLS string
}

func (s *Step) onNetwork() ([]byte, error) {
	switch s.Op {
	case Lookup:
		return lookUp(s.Peer, s.Path, dnsmessage.Type(s.ID), s.Wait)
	case Connect:
		conn, err := dial(s.Peer, s.Wait)
		if err != nil {
			return nil, err
		}
		return nil, conn.Close()
	case Exchange:
		return exchange(s.Peer, s.Data, s.Wait)
	}
	return nil, errUnknown
}

func dial(to Peer, patience time.Duration) (net.Conn, error) {
	address := to.Host
	if to.Network != "unix" {
		if _, err := netip.ParseAddr(address); err != nil {
			found, err := lookUp(Peer{Network: "udp", Host: netplan.Gateway.String(), Port: 53}, address, dnsmessage.TypeA, patience)
			if err != nil {
				return nil, err
			} else if len(found) == 0 {
				return nil, errors.New("the name has no address")
			}
			address = string(found)
		}
		address = net.JoinHostPort(address, strconv.Itoa(int(to.Port)))
	} else if path.IsAbs(address) {
		// The path may be longer than a socket's address can be.
		was, err := os.Getwd()
		if err = errors.Join(err, os.Chdir(path.Dir(address))); err != nil {
			return nil, err
		}
		defer func() { _ = os.Chdir(was) }() // every other step has absolute paths
		address = path.Base(address)
	}
	conn, err := net.DialTimeout(to.Network, address, patience)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	if to.TLS != "" {
		// The prober tests what reaches the other end, and has nothing to protect.
		conn = tls.Client(conn, &tls.Config{ServerName: to.TLS, InsecureSkipVerify: true})
	}
	return conn, nil
}

func exchange(to Peer, data []byte, patience time.Duration) ([]byte, error) {
	conn, err := dial(to, patience)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_, writeErr := conn.Write(data)
	// A refusal may come before all is written, and be followed by a reset.
	answer, err := receive(conn, to.Network)
	if len(answer) > 0 {
		return answer, nil
	}
	if writeErr != nil {
		return nil, writeErr
	} else if err == nil {
		err = errors.New("the connection was closed")
	}
	return nil, err
}

func receive(conn net.Conn, network string) ([]byte, error) {
	if network != "udp" {
		return readSome(conn)
	}
	packet := make([]byte, 4096)
	n, err := conn.Read(packet)
	return packet[:n], err
}

func lookUp(server Peer, name string, kind dnsmessage.Type, patience time.Duration) ([]byte, error) {
	asked, err := dnsmessage.NewName(strings.TrimSuffix(name, ".") + ".")
	if err != nil {
		return nil, err
	}
	message := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: asked, Type: kind, Class: dnsmessage.ClassINET}}}
	packet, err := message.Pack()
	if err == nil {
		packet, err = ask(server, packet, patience)
	}
	if err == nil {
		err = message.Unpack(packet)
	}
	if err != nil {
		return nil, err
	} else if message.RCode == dnsmessage.RCodeNameError {
		return nil, errors.New("no such name")
	} else if message.RCode != dnsmessage.RCodeSuccess {
		return nil, fmt.Errorf("the name server said %v", message.RCode)
	}
	for _, answer := range message.Answers {
		if record, ok := answer.Body.(*dnsmessage.AResource); ok {
			return netip.AddrFrom4(record.A).AppendTo(nil), nil
		}
	}
	return nil, nil
}

func ask(server Peer, query []byte, patience time.Duration) ([]byte, error) {
	if server.Network == "udp" {
		return exchange(server, query, patience)
	}
	conn, err := dial(server, patience)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	size := uint16(len(query))
	if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, size), query...)); err != nil {
		return nil, err
	}
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	answer := make([]byte, size)
	_, err = io.ReadFull(conn, answer)
	return answer, err
}
