// Package netplan has the addresses that both ends of a sandbox's packet
// link agree on. It is used on both sides of the wall.
package netplan

import "net/netip"

// The link uses the benchmarking range of RFC 2544, which no real host has.
// Every sandbox gets the same addresses, since no two share a link.
var (
	// Subnet contains the two ends of the link.
	Subnet = netip.MustParsePrefix("198.18.0.0/24")
	// Gateway is the sandbox's default route and its name server.
	Gateway = netip.MustParseAddr("198.18.0.1")
	// Sandbox is the address of the sandbox's only interface.
	Sandbox = netip.MustParseAddr("198.18.0.2")
)

// RegistryPort, on Gateway, is the HTTP proxy through which a sandbox's Docker engine gets its images.
const RegistryPort = 3128

// LoopbackPath is where that proxy lists the ports of registries on the host's loopback, as a JSON array of numbers.
// Docker uses no proxy for those, so its starter listens on each and relays with CONNECT localhost:PORT.
const LoopbackPath = "/loopback"

// MTU is the largest IP packet on the link.
const MTU = 65000

// SocketBuffer is asked for at each end, and the kernel grants what its settings allow.
// A packet that finds no room is lost, which costs speed only.
const SocketBuffer = 4 << 20

// Framing says how packets are wrapped. Each read or write of a link's
// descriptor carries one packet. Checksums of packets from the sandbox may be
// unfinished; those of packets to it must be complete.
type Framing int

const (
	// RawIP is bare IP packets on a SOCK_SEQPACKET socket.
	RawIP Framing = iota
	// Ethernet is frames on an AF_PACKET socket. There is no ARP: frames to
	// the sandbox go from GatewayMAC to SandboxMAC.
	Ethernet
)

// The hardware addresses of an Ethernet link.
var (
	GatewayMAC = [6]byte{0x02, 0x67, 0x72, 0, 0, 1}
	SandboxMAC = [6]byte{0x02, 0x67, 0x72, 0, 0, 2}
)
