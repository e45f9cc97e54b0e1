package gateway_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// eachWay runs test with each version of HTTP on each side of the gateway.
func (w *world) eachWay(test func(client *http.Client, base string)) {
	for _, client := range []*http.Client{w.h1, w.h2} {
		for _, base := range []string{"http://ok.test", "https://ok.test", "https://ok.test:8443"} {
			test(client, base)
		}
	}
}

var everyPort = []policy.HostRule{{Host: "ok.test"}, {Host: "ok.test", Port: 8443, Inspect: new(true)}}

func TestRequestsPassUnchangedAndAreRecorded(t *testing.T) {
	w := newWorld(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Alt-Svc", `h3=":443"`)
		w.WriteHeader(201)
		fmt.Fprintf(w, "%s %s %s %v", r.Host, r.RequestURI, body, r.Header)
	}, everyPort)
	w.eachWay(func(client *http.Client, base string) {
		const target = "/@scope%2fpkg//a%20b?x=1;y=%zz"
		req := w.request("PUT", base+target, strings.NewReader("data"), "User-Agent", "", "X-A", "1", "Proxy-Authorization", "x")
		_, host, _ := strings.Cut(base, "//")
		resp, body := w.expect(client, req, 201, host+" "+target+" data map[Content-Length:[4] X-A:[1]]")
		e := w.event(audit.HTTPRequest, audit.Allowed, base+target)
		if e.Method != "PUT" || e.Status != 201 || e.Sent != 4 || e.Bytes != int64(len(body)) || !strings.HasPrefix(e.Rule, "network.allow[") {
			t.Errorf("got %+v", e)
		}
		if resp.Header.Get("Alt-Svc") != "" {
			t.Error("the client was invited to QUIC")
		}
	})
	if reply := w.say("ok.test:80", "GET /{a}%2f|é HTTP/1.0\r\n\r\n"); !strings.Contains(reply, "ok.test /{a}%2f|é ") {
		t.Errorf("got %q", reply)
	}
}

// Each side waits for the other's last line, so any buffering is a deadlock.
func TestStreamsAreNotBuffered(t *testing.T) {
	w := newWorld(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Content-Type", "text/event-stream")
		_ = control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			fmt.Fprintln(w, "data:", lines.Text())
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "7")
	}, everyPort)
	w.eachWay(func(client *http.Client, base string) {
		body, send := io.Pipe()
		resp, err := client.Do(w.request("POST", base, body))
		w.check(err)
		replies := bufio.NewScanner(resp.Body)
		for _, word := range []string{"one", "two"} {
			fmt.Fprintln(send, word)
			if !replies.Scan() || replies.Text() != "data: "+word {
				t.Fatalf("%s %s: got %q, %v", resp.Proto, base, replies.Text(), replies.Err())
			}
		}
		send.Close()
		if replies.Scan() || replies.Err() != nil || resp.Trailer.Get("Grpc-Status") != "7" {
			t.Errorf("%s %s: ended with %v, trailer %v", resp.Proto, base, replies.Err(), resp.Trailer)
		}
	})
}

func TestABrokenResponseLooksBroken(t *testing.T) {
	w := newWorld(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}, everyPort)
	w.eachWay(func(client *http.Client, base string) {
		resp, err := client.Get(base)
		if err == nil {
			_, err = io.ReadAll(resp.Body)
		}
		if err == nil && resp.StatusCode != http.StatusBadGateway {
			t.Errorf("%s %s looked complete", resp.Proto, base)
		}
	})
}

func TestAHalfClosedClientIsAnswered(t *testing.T) {
	w := newWorld(t, nil, hosts("ok.test"))
	conn := w.connect("ok.test:80")
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	w.check(conn.(interface{ CloseWrite() error }).CloseWrite())
	if reply, _ := io.ReadAll(conn); !strings.HasSuffix(string(reply), "hello") {
		t.Errorf("got %q", reply)
	}
}

func (w *world) webSocket(path string, headers http.Header) (*websocket.Conn, error) {
	config, err := websocket.NewConfig("wss://ok.test"+path, "https://ok.test")
	w.check(err)
	config.Header = headers
	secure := w.tls.Clone()
	secure.ServerName = "ok.test"
	return websocket.NewClient(config, tls.Client(w.connect("ok.test:443"), secure))
}

func TestWebSocket(t *testing.T) {
	server := websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) })
	w := newWorld(t, server.ServeHTTP, []policy.HostRule{{Host: "ok.test", Requests: []policy.RequestRule{
		{Path: "/chat"}, {Path: "/small", MaxBody: 10},
	}}})
	for _, path := range []string{"/other", "/small"} {
		if _, err := w.webSocket(path, nil); err == nil {
			t.Errorf("%s was opened", path)
		}
	}
	conn, err := w.webSocket("/chat", nil)
	w.check(err)
	for _, word := range []string{"one", "two"} {
		var back string
		w.check(websocket.Message.Send(conn, word))
		if err := websocket.Message.Receive(conn, &back); err != nil || back != word {
			t.Errorf("got %q, %v", back, err)
		}
	}
	conn.Close()
	if e := w.event(audit.HTTPRequest, audit.Allowed, "https://ok.test/chat"); e.Status != 101 || e.Sent == 0 {
		t.Errorf("got %+v", e)
	}
	w.originGot("GET /chat")
}

func TestHostMustBeTheHostConnectedTo(t *testing.T) {
	w := newWorld(t, nil, append(hosts("also.test"), everyPort...))
	w.eachWay(func(client *http.Client, base string) {
		for _, host := range []string{"no.test", "also.test", "ok.test:81"} {
			req := w.request("GET", base, nil)
			req.Host = host
			w.expect(client, req, 403, "is not the host connected to")
		}
	})
	if reply := w.say("ok.test:80", "GET http://no.test/ HTTP/1.0\r\nHost: ok.test\r\n\r\n"); !strings.Contains(reply, "403") {
		t.Errorf("got %q", reply)
	}
	config := w.tls.Clone()
	config.ServerName = "also.test"
	if err := tls.Client(w.connect("ok.test:443"), config).Handshake(); err == nil {
		t.Error("another server name was accepted")
	}
	w.event(audit.NetConnect, audit.Blocked, "ok.test:443")
	w.originGot()

	req := w.request("GET", "https://ok.test", nil)
	req.Host = "OK.test."
	if w.expect(w.h1, req, 200, "hello"); w.origin.Seen()[0].Host != "ok.test" {
		t.Errorf("the origin got Host %q", w.origin.Seen()[0].Host)
	}
}

func TestOtherProtocolsCannotSlipPast(t *testing.T) {
	w := newWorld(t, nil, []policy.HostRule{{Host: "ok.test", Requests: []policy.RequestRule{{Path: "/pub"}}}})
	for _, text := range []string{"SSH-2.0-x\r\n", "\x00\x00\x00\x08", "EHLO x\r\n"} {
		w.say("ok.test:80", text)
	}
	w.say("ok.test:80", "CONNECT ok.test:80 HTTP/1.0\r\n\r\nGET /priv HTTP/1.0\r\n\r\n")
	config := w.tls.Clone()
	config.ServerName = "ok.test"
	conn := tls.Client(w.connect("ok.test:443"), config)
	fmt.Fprint(conn, "PING\r\n")
	w.event(audit.NetConnect, audit.Blocked, "ok.test:80")
	w.event(audit.NetConnect, audit.Blocked, "ok.test:443")
	if got := w.outside(); len(got) != 0 {
		t.Errorf("outside saw %v", got)
	}

	reply := w.say("ok.test:80", "GET /pub HTTP/1.1\r\nHost: ok.test\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\nGET /priv HTTP/1.0\r\n\r\n")
	if !strings.Contains(reply, "hello") || !strings.Contains(reply, "403") || w.origin.Seen()[0].Header.Get("Upgrade") != "" {
		t.Errorf("got %q", reply)
	}
	w.originGot("GET /pub")
}

func TestAnUntrustedOriginGetsNothing(t *testing.T) {
	w := newWorld(t, nil, hosts("ok.test"), func(_ *world, c *gateway.Config) { c.Policy.Network.CA = nil })
	w.get("https://ok.test/", 502, "network.ca")
	w.get("http://ok.test/plain", 200, "hello")
	w.originGot("GET /plain")
}

func TestRequestsWorkAfterALongSleep(t *testing.T) {
	var slept atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(slept.Load())) }
	w := newWorld(t, nil, hosts("ok.test"), func(_ *world, c *gateway.Config) { c.Now = now })
	w.h1.Transport.(*http.Transport).TLSClientConfig.Time = now
	w.get("https://ok.test/", 200, "hello")
	w.h1.CloseIdleConnections()
	slept.Store(int64(100 * 24 * time.Hour))
	w.get("https://ok.test/", 200, "hello")
}
