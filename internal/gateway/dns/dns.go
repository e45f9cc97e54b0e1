// Package dns answers a sandbox's lookups with synthetic addresses. It has no
// way to ask another server. It runs on the host, and every query is hostile.
package dns

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

const (
	ttl = 60 // seconds
	// maxQuery is far above any real query, which is one name and a few options.
	maxQuery = 4096
	tcpIdle  = 30 * time.Second
)

// Server answers queries.
type Server struct {
	// Allow says whether a name may have an address. The name is in lower
	// case, has no final dot, and may contain any bytes. kind is a record type
	// such as "A".
	Allow func(name, kind string) bool
	Names Names
}

// Answer returns the reply to a query, or nil if it deserves none.
func (s *Server) Answer(query []byte) []byte {
	var parser dnsmessage.Parser
	head, err := parser.Start(query)
	if err != nil || head.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: head.ID, OpCode: head.OpCode, Response: true, Authoritative: true,
		RecursionDesired: head.RecursionDesired, RecursionAvailable: true,
	}}
	switch question, err := parser.Question(); {
	case head.OpCode != 0:
		reply.RCode = dnsmessage.RCodeNotImplemented
	case err != nil || len(query) > maxQuery:
		reply.RCode = dnsmessage.RCodeFormatError
	default:
		reply.Questions = []dnsmessage.Question{question}
		s.resolve(question, &reply)
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}

func (s *Server) resolve(q dnsmessage.Question, reply *dnsmessage.Message) {
	name := lower(strings.TrimSuffix(q.Name.String(), "."))
	var body dnsmessage.ResourceBody
	switch addr, reverse := reverseAddress(name); {
	case reverse && q.Type == dnsmessage.TypePTR && isLocal(addr):
		// Programs ask this of their own and their peers' addresses unbidden.
		owner, ok := s.Names.Name(addr)
		target, err := dnsmessage.NewName(owner + ".")
		if !ok || err != nil {
			reply.RCode = dnsmessage.RCodeNameError
			return
		}
		body = &dnsmessage.PTRResource{PTR: target}
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		// RFC 6761. This is the sandbox's own loopback.
		if q.Type == dnsmessage.TypeA {
			body = &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}
		}
	case !s.Allow(name, typeName(q.Type)):
		reply.RCode = dnsmessage.RCodeNameError
	case q.Type == dnsmessage.TypeA || q.Type == dnsmessage.TypeALL:
		body = &dnsmessage.AResource{A: s.Names.Address(name).As4()}
	}
	if body != nil && q.Class == dnsmessage.ClassINET {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: ttl},
			Body:   body,
		}}
	}
}

// ServeTCP answers the queries on conn until it ends or falls idle.
func (s *Server) ServeTCP(conn net.Conn) {
	buf := make([]byte, maxQuery)
	for conn.SetDeadline(time.Now().Add(tcpIdle)) == nil {
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxQuery {
			return
		}
		if _, err := io.ReadFull(conn, buf[:size]); err != nil {
			return
		}
		reply := s.Answer(buf[:size])
		if reply == nil {
			return
		}
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// lower folds ASCII only: strings.ToLower turns the Kelvin sign into a "k".
func lower(name string) string {
	b := []byte(name)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c + 'a' - 'A'
		}
	}
	return string(b)
}

func typeName(t dnsmessage.Type) string {
	if name, ok := strings.CutPrefix(t.String(), "Type"); ok {
		return name
	}
	return "TYPE" + strconv.Itoa(int(t))
}

func reverseAddress(name string) (netip.Addr, bool) {
	digits, ok := strings.CutSuffix(name, ".in-addr.arpa")
	parts := strings.Split(digits, ".")
	slices.Reverse(parts)
	addr, err := netip.ParseAddr(strings.Join(parts, "."))
	return addr, ok && err == nil && addr.Is4()
}

func isLocal(addr netip.Addr) bool {
	return Pool.Contains(addr) || netplan.Subnet.Contains(addr) || addr.IsLoopback() || addr.IsUnspecified()
}
