package engine

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

// proxy is where the gateway offers images.
var proxy = netip.AddrPortFrom(netplan.Gateway, netplan.RegistryPort).String()

// relayLoopbackRegistries listens for dockerd, which asks no proxy about localhost.
func relayLoopbackRegistries() error {
	answer, err := http.Get("http://" + proxy + netplan.LoopbackPath) //nolint:noctx // it ends with the sandbox
	if err != nil {
		return nil //nolint:nilerr // with its network cut, the engine still has the images that it has
	}
	defer answer.Body.Close()
	var ports []int
	if err := json.NewDecoder(answer.Body).Decode(&ports); err != nil {
		return fmt.Errorf("asking the gateway for registries: %w", err)
	}
	for _, port := range ports {
		// A port that is taken is the workload's own, or forwarded, and dockerd then talks to that.
		if listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}); err == nil {
			go acceptAll(listener, port)
		}
	}
	return nil
}

func acceptAll(listener *net.TCPListener, port int) {
	for {
		client, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		go relay(client, port)
	}
}

func relay(client *net.TCPConn, port int) {
	defer client.Close()
	gateway, err := net.Dial("tcp4", proxy)
	if err != nil {
		return
	}
	defer gateway.Close()
	fmt.Fprintf(gateway, "CONNECT localhost:%d HTTP/1.1\r\nHost: localhost:%[1]d\r\n\r\n", port)
	// The client speaks first, so the reader takes nothing past the answer.
	answer, err := http.ReadResponse(bufio.NewReader(gateway), nil) //nolint:bodyclose // the connection is its body
	if err == nil && answer.StatusCode == http.StatusOK {
		control.Splice(client, gateway.(*net.TCPConn))
	}
}
