package e2e

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/websocket"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// networkLab is a made-up internet in a network namespace of the test's own,
// from which no packet can leave. It has a name server, and servers on the
// usual ports of addresses that look public and private.
type networkLab struct {
	binary, client string
	mux            *http.ServeMux
	origin         *gatewaytest.Origin

	mu      sync.Mutex
	lookups []string
	heard   []string // by the TCP server on port 7
}

const networkLabVariable = "GLASSROOM_TEST_LAB"

// enterNetworkLab runs the calling test again in new namespaces. There it
// returns the lab, and here, once that run has ended, nil.
func enterNetworkLab(t *testing.T) *networkLab {
	if binary, client, inside := strings.Cut(os.Getenv(networkLabVariable), ":"); inside {
		lab := &networkLab{binary: binary, client: client, mux: http.NewServeMux()}
		lab.build(t)
		return lab
	}
	pattern := "^" + t.Name() + "$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run="+pattern)
	cmd.Env = append(os.Environ(), networkLabVariable+"="+sandboxtest.Binary(t)+":"+sandboxtest.Build(t, "internal/testkit/gatewaytest/client"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE}
	}
	output, err := cmd.CombinedOutput()
	if t.Logf("%s", output); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Errorf("in the lab: %v", err)
	}
	return nil
}

func (l *networkLab) build(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	links, err := netlink.LinkList()
	must(err)
	if slices.ContainsFunc(links, func(link netlink.Link) bool { return link.Attrs().Flags&net.FlagUp != 0 }) {
		t.Fatalf("%s is set outside a new network namespace", networkLabVariable)
	}
	must(netlink.LinkSetUp(links[0]))
	// A local route takes the packets without making the address this host's own.
	for _, first := range []byte{10, 11} {
		must(netlink.RouteAdd(&netlink.Route{
			LinkIndex: links[0].Attrs().Index, Dst: &net.IPNet{IP: net.IPv4(first, 0, 0, 0), Mask: net.CIDRMask(24, 32)},
			Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
		}))
	}
	resolvConf := filepath.Join(t.TempDir(), "resolv.conf")
	must(os.WriteFile(resolvConf, []byte("nameserver 127.0.0.1\n"), 0o644))
	must(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	must(unix.Mount(resolvConf, "/etc/resolv.conf", "", unix.MS_BIND, ""))
	names, err := net.ListenPacket("udp4", "127.0.0.1:53")
	must(err)
	go l.serveNames(names)

	l.mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	l.mux.Handle("/pub/socket", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
	l.mux.HandleFunc("/pub/talk", func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Content-Type", "text/event-stream")
		_ = control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			fmt.Fprintln(w, lines.Text())
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	})
	l.origin = gatewaytest.NewOrigin(t, l.mux.ServeHTTP)
	l.origin.Serve(l.listen(t, 80), false, true)
	l.origin.Serve(l.listen(t, 443), true, true)
	l.origin.Serve(l.listen(t, 8443), true, false)
	l.serve(t, 7, func(conn net.Conn) {
		var all strings.Builder
		_, _ = io.Copy(io.MultiWriter(&all, conn), conn)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.heard = append(l.heard, all.String())
	})
}

func (l *networkLab) listen(t *testing.T, port int) net.Listener {
	listener, err := net.Listen("tcp4", fmt.Sprintf(":%d", port))
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func (l *networkLab) serve(t *testing.T, port int, serve func(net.Conn)) {
	listener := l.listen(t, port)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) { defer conn.Close(); serve(conn) }(conn)
		}
	}()
}

// serveNames knows every name, so a lookup that fails was never asked here.
func (l *networkLab) serveNames(conn net.PacketConn) {
	for buf := make([]byte, 1500); ; {
		n, from, err := conn.ReadFrom(buf)
		var m dnsmessage.Message
		if err != nil || m.Unpack(buf[:n]) != nil {
			return
		}
		q := m.Questions[0]
		l.mu.Lock()
		l.lookups = append(l.lookups, q.Name.String())
		l.mu.Unlock()
		address := [4]byte{11, 0, 0, 7}
		switch label, _, _ := strings.Cut(q.Name.String(), "."); label {
		case "private":
			address = [4]byte{10, 0, 0, 7}
		case "loopback":
			address = [4]byte{127, 0, 0, 1}
		}
		m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
		if q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: address}}}
		}
		reply, _ := m.Pack()
		_, _ = conn.WriteTo(reply, from)
	}
}

// networkHost is a host in the lab, which knows what the servers got since it was made.
type networkHost struct {
	*sandboxtest.Host
	lab                      *networkLab
	requests, lookups, heard int
}

// run runs a test for each host that each gives. The host trusts the lab's root,
// as a company's machine trusts the company's.
func (l *networkLab) run(t *testing.T, name string, each func(*testing.T, func(*sandboxtest.Host)), test func(*networkHost)) {
	t.Run(name, func(t *testing.T) {
		each(t, func(h *sandboxtest.Host) {
			h.Binary = l.binary
			h.Env = append(h.Env, "SSL_CERT_FILE="+h.Write(h.Dir+"/root.pem", h.Read(l.origin.RootFile)))
			l.mu.Lock()
			host := &networkHost{h, l, len(l.origin.Seen()), len(l.lookups), len(l.heard)}
			l.mu.Unlock()
			test(host)
		})
	})
}

// steps runs the static client. Each step is "ACTION ADDRESS = RESULT".
func (h *networkHost) steps(policy string, steps ...string) {
	h.T.Helper()
	args := []string{"run", h.Policy(policy), "--ro", filepath.Dir(h.lab.client), "--", h.lab.client}
	var want []string
	for _, step := range steps {
		action, result, _ := strings.Cut(step, " = ")
		args, want = append(args, strings.Fields(action)...), append(want, result)
	}
	h.Glassroom(args...).OK().Prints(strings.Join(want, "\n"))
}

func (h *networkHost) seen() []*http.Request { return h.lab.origin.Seen()[h.requests:] }

// originGot takes each request as host and target.
func (h *networkHost) originGot(want ...string) {
	h.T.Helper()
	var got []string
	for _, r := range h.seen() {
		got = append(got, r.Host+r.RequestURI)
	}
	if !slices.Equal(got, want) {
		h.T.Errorf("the origin got %q, want %q", got, want)
	}
}

func (h *networkHost) resolverGot(want ...string) {
	h.T.Helper()
	h.lab.mu.Lock()
	defer h.lab.mu.Unlock()
	if got := slices.Compact(slices.Sorted(slices.Values(h.lab.lookups[h.lookups:]))); !slices.Equal(got, want) {
		h.T.Errorf("the resolver was asked for %q, want %q", got, want)
	}
}
