package gateway_test

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestLocalhostKeepsItsNameAndItsRules(t *testing.T) {
	rules := []policy.HostRule{{Host: "mirror.test", Port: 4873, Localhost: true, Requests: []policy.RequestRule{{Method: []string{"GET"}}}}}
	w := newWorld(t, nil, rules, func(w *world, c *gateway.Config) {
		w.ports[4873] = w.origin.Plain
		c.Policy.Network.Hosts = map[string]string{"mirror.test": "127.0.0.1"}
	})
	say := func(method, host string) string {
		inside, stream := net.Pipe()
		go func() { w.gateway.ServeLocalhost(stream, "mirror.test", 4873); stream.Close() }()
		_ = inside.SetDeadline(time.Now().Add(patience))
		_, _ = io.WriteString(inside, method+" /a HTTP/1.1\r\nHost: "+host+"\r\nConnection: close\r\n\r\n")
		reply, _ := io.ReadAll(inside)
		return string(reply)
	}
	for _, c := range [][3]string{
		{"GET", "localhost:4873", "hello"}, {"PUT", "localhost:4873", "no request rule"},
		{"GET", "localhost:4874", "Host header"}, {"GET", "admin.test:4873", "Host header"},
	} {
		if got := say(c[0], c[1]); !strings.Contains(got, c[2]) {
			t.Errorf("%q: got %q", c, got)
		}
	}
	w.gateway.Cut()
	if got := say("GET", "localhost:4873"); got != "" {
		t.Errorf("after the network was cut: %q", got)
	}
	if seen := w.origin.Seen(); len(seen) != 1 || seen[0].Host != "localhost:4873" {
		t.Errorf("the origin got %v", seen)
	}
}
