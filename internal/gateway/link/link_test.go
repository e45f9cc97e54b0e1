package link

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

// echo answers UDP on port 7, and refuses everything else.
type echo struct{}

func (echo) TCP(a *Attempt)                                 { a.Refuse() }
func (echo) UDP(to netip.AddrPort, b []byte) ([]byte, bool) { return b, to.Port() == 7 }
func (echo) Refused(uint8, netip.Addr)                      {}

func packet(protocol tcpip.TransportProtocolNumber, body []byte) []byte {
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip) + len(body)), TTL: 64, Protocol: uint8(protocol),
		SrcAddr: tcpip.AddrFrom4(netplan.Sandbox.As4()), DstAddr: tcpip.AddrFrom4(netplan.Gateway.As4()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	return append(ip, body...)
}

func datagram(port byte) []byte {
	return packet(header.UDPProtocolNumber, []byte{4, 0, 0, port, 0, 10, 0, 0, 'h', 'i'})
}

func syn() []byte {
	segment := make(header.TCP, header.TCPMinimumSize)
	segment.Encode(&header.TCPFields{SrcPort: 1024, DstPort: 80, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	return packet(header.TCPProtocolNumber, segment)
}

var ping = packet(header.ICMPv4ProtocolNumber, []byte{8, 0, 0, 0, 0, 1, 0, 1})

// The packets sent here have no transport checksum, as with a veth.
func TestEveryPacketIsAnsweredAtOnce(t *testing.T) {
	ethernet := func(to, from [6]byte) []byte { return append(append(to[:], from[:]...), 8, 0) }
	for framing, frames := range map[netplan.Framing][2][]byte{
		netplan.RawIP:    {},
		netplan.Ethernet: {ethernet(netplan.GatewayMAC, netplan.SandboxMAC), ethernet(netplan.SandboxMAC, netplan.GatewayMAC)},
	} {
		inside, outside := gatewaytest.Pair(t)
		l, err := Serve(outside, framing, echo{})
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		if err := inside.SetDeadline(time.Now().Add(20 * time.Second)); err != nil {
			t.Fatal(err)
		}
		exchange := func(p []byte) header.IPv4 {
			if _, err := inside.Write(append(bytes.Clone(frames[0]), p...)); err != nil {
				t.Fatal(err)
			}
			buf := make([]byte, 1500)
			n, err := inside.Read(buf)
			reply, framed := bytes.CutPrefix(buf[:n], frames[1])
			if err != nil || !framed || !header.IPv4(reply).IsChecksumValid() {
				t.Fatalf("got %x, %v", buf[:n], err)
			}
			return reply
		}
		if udp := header.UDP(exchange(datagram(7)).Payload()); string(udp.Payload()) != "hi" || udp.DestinationPort() != 1024 {
			t.Errorf("UDP echo: %x", udp)
		}
		if icmp := header.ICMPv4(exchange(datagram(9)).Payload()); icmp.Code() != header.ICMPv4PortUnreachable {
			t.Errorf("UDP: %x", icmp)
		}
		if icmp := header.ICMPv4(exchange(ping).Payload()); icmp.Code() != header.ICMPv4AdminProhibited {
			t.Errorf("ping: %x", icmp)
		}
		if segment := header.TCP(exchange(syn()).Payload()); !segment.Flags().Contains(header.TCPFlagRst) {
			t.Errorf("TCP: %x", segment)
		}
	}
}

// Whatever came before, the link still answers.
func FuzzPackets(f *testing.F) {
	for _, seed := range [][]byte{datagram(7), datagram(9), ping, syn()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		if len(in) == 0 || len(in) > netplan.MTU {
			return
		}
		inside, outside := gatewaytest.Pair(t)
		l, err := Serve(outside, netplan.RawIP, echo{})
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		for _, p := range [][]byte{in, datagram(7)} {
			if _, err := inside.Write(p); err != nil {
				t.Fatal(err)
			}
		}
		if err := inside.SetDeadline(time.Now().Add(20 * time.Second)); err != nil {
			t.Fatal(err)
		}
		for buf, n := make([]byte, maxFrame), 0; !bytes.HasSuffix(buf[:n], []byte("hi")); {
			if n, err = inside.Read(buf); err != nil {
				t.Fatal(err)
			}
		}
	})
}
