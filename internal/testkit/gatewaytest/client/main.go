// Command client is a static program that tests run inside a sandbox. It takes
// pairs of an action and an address, and prints one line for each.
package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/websocket"
)

var actions = map[string]func(string) (string, error){
	"get":      get,
	"talk1":    func(url string) (string, error) { return talk(url, false) },
	"talk2":    func(url string) (string, error) { return talk(url, true) },
	"socket":   socket,
	"tcp":      func(address string) (string, error) { return echo("tcp", address) },
	"udp":      func(address string) (string, error) { return echo("udp", address) },
	"farewell": farewell,
}

func main() {
	for pair := range slices.Chunk(os.Args[1:], 2) {
		result, err := actions[pair[0]](pair[1])
		if err != nil {
			// The last part is the cause, such as "connection refused".
			text := err.Error()
			result = strings.TrimSpace(text[strings.LastIndex(text, ":")+1:])
		}
		fmt.Println(cmp.Or(result, "nothing"))
	}
}

func get(url string) (string, error) {
	resp, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return resp.Status, nil
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// talk sends each line only once the last has come back, then reads a trailer.
func talk(url string, http2 bool) (string, error) {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetHTTP2(http2)
	body, send := io.Pipe()
	resp, err := (&http.Client{Transport: transport}).Post(url, "text/plain", body)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return resp.Status, nil
	}
	heard, replies := resp.Proto, bufio.NewScanner(resp.Body)
	for _, word := range []string{"one", "two"} {
		fmt.Fprintln(send, word)
		replies.Scan()
		heard += " " + replies.Text()
	}
	send.Close()
	replies.Scan()
	return heard + " " + resp.Trailer.Get("Grpc-Status"), replies.Err()
}

func socket(url string) (string, error) {
	conn, err := websocket.Dial(url, "", "https://ok.test")
	if err != nil {
		return "", err
	}
	return exchange(conn)
}

func echo(network, address string) (string, error) {
	conn, err := net.DialTimeout(network, address, 20*time.Second)
	if err != nil {
		return "", err
	}
	return exchange(conn)
}

func exchange(conn net.Conn) (string, error) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	if _, err := io.WriteString(conn, "echo"); err != nil {
		return "", err
	}
	back := make([]byte, 4)
	_, err := io.ReadFull(conn, back)
	return string(back), err
}

// farewell writes and does not wait, as a program's last act may.
func farewell(address string) (string, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return "", err
	}
	_, err = io.WriteString(conn, "goodbye")
	return "sent", err
}
