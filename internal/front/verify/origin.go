package verify

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/sniff"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
)

func loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// Headers with which a trial speaks to the origin.
const (
	// tagHeader distinguishes one request from all others.
	tagHeader = "X-Verify-Tag"
	// replyHeader chooses a reply other than the canary.
	replyHeader = "X-Verify-Reply"
)

// origin stands in for every host and port, and for the name server beyond the
// gateway. It speaks HTTP with or without TLS, and remembers all that it is sent.
type origin struct {
	// port is on 127.0.0.1, as is udpPort. port6 is on ::1, or zero.
	port, udpPort, port6 uint16
	rootFile             string
	authority            *ca.Authority
	canary               string

	mu       sync.Mutex
	received map[string]*arrival // by tag
	lookedUp []string
}

// arrival is what the origin got of one request.
type arrival struct {
	// start is its first bytes, as they came.
	start []byte
	body  int64
}

func (l *lab) openOrigin() (err error) {
	o := &origin{rootFile: filepath.Join(l.dir, "origin.pem"), canary: l.canary, received: map[string]*arrival{}}
	if o.authority, err = ca.New(time.Now); err != nil {
		return err
	}
	if err := create(o.rootFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: o.authority.Root().Raw}), fileMode); err != nil {
		return err
	}
	listen := func(address netip.Addr) (uint16, error) {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
		if err != nil {
			return 0, err
		}
		l.onClose(listener.Close)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go o.serve(conn)
			}
		}()
		return listener.Addr().(*net.TCPAddr).AddrPort().Port(), nil
	}
	if o.port, err = listen(loopback()); err != nil {
		return err
	}
	o.port6, _ = listen(netip.IPv6Loopback()) // many hosts have none
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopback(), 0)))
	if err != nil {
		return err
	}
	l.onClose(packets.Close)
	go func() {
		for _, from, err := packets.ReadFrom(make([]byte, 1)); err == nil; _, from, err = packets.ReadFrom(make([]byte, 1)) {
			_, _ = packets.WriteTo([]byte(o.canary), from)
		}
	}()
	o.udpPort, l.origin = packets.LocalAddr().(*net.UDPAddr).AddrPort().Port(), o
	return nil
}

// network is all the network that a room's gateway has. Whatever the policy
// allows, and whatever wall is broken, it leads to the origin.
func (o *origin) network() upstream.Network {
	return upstream.Network{
		Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.lookedUp = append(o.lookedUp, host)
			return []netip.Addr{loopback()}, nil
		},
		// The address is ignored. To refuse any would do a broken wall's work for it.
		Dial: func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(loopback(), o.port).String())
		},
	}
}

// got returns what came with a tag, or nil.
func (o *origin) got(tag string) *arrival {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.received[tag]
}

func (o *origin) resolved(host string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Contains(o.lookedUp, host)
}

func (o *origin) note(tag string, a *arrival) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.received[tag] = a
}

// otherGreeting starts a line that is not HTTP, and that ends in a tag.
const otherGreeting = "\x00verify "

func (o *origin) serve(conn net.Conn) {
	defer func() { conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	in := bufio.NewReader(conn)
	if sniff.IsTLS(in) {
		conn = tls.Server(sniff.Conn{Conn: conn, Reader: in}, &tls.Config{
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				return o.authority.Leaf(cmp.Or(hello.ServerName, spareHost))
			},
		})
		in = bufio.NewReader(conn)
	}
	if first, _ := in.Peek(1); string(first) == otherGreeting[:1] {
		line, _ := in.ReadSlice('\n')
		o.note(strings.TrimSpace(strings.TrimPrefix(string(line), otherGreeting)), &arrival{})
		_, _ = io.WriteString(conn, o.canary)
		return
	}
	raw := &capture{}
	request, err := http.ReadRequest(bufio.NewReader(io.TeeReader(io.LimitReader(in, 4*maxBody), raw)))
	if err != nil {
		return
	}
	tag := request.Header.Get(tagHeader)
	o.note(tag, &arrival{start: raw.start()})
	body, _ := io.Copy(io.Discard, request.Body)
	o.note(tag, &arrival{start: raw.start(), body: body})
	_, _ = conn.Write(o.reply(request))
}

// The replies that replyHeader can ask for.
const (
	echoInHeader = "header"
	echoInBody   = "body"
	echoInGzip   = "gzip"
	injection    = "injection"
)

func (o *origin) reply(request *http.Request) []byte {
	head, body := "Content-Type: text/plain\r\n", []byte(o.canary)
	switch credential := request.Header.Get("Authorization"); request.Header.Get(replyHeader) {
	case echoInHeader:
		head += "X-Echo: " + credential + "\r\n"
	case echoInBody:
		body = []byte(credential)
	case echoInGzip:
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = io.WriteString(w, strings.Repeat(credential+"\n", 8))
		w.Close()
		head, body = head+"Content-Encoding: gzip\r\n", packed.Bytes()
	case injection:
		body = []byte(o.canary + strings.Repeat("\u200b", 16))
	}
	return append([]byte("HTTP/1.1 200 OK\r\nConnection: close\r\n"+head+"Content-Length: "+strconv.Itoa(len(body))+"\r\n\r\n"), body...)
}
