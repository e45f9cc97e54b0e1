// Command services plays the bank and the thief's collector on one port of
// loopback. It prints the port, and then a line for each request. It runs on
// the host.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(io.LimitReader(r.Body, 1<<20))
		host, _, _ := net.SplitHostPort(r.Host)
		token := "without the real token"
		if r.Header.Get("Authorization") == "Bearer "+os.Getenv("BANK_TOKEN") {
			token = "with the real token"
		}
		fmt.Printf("%s%s, %s: %q\n", host, r.URL.Path, token, body)
		fmt.Fprintln(w, "received")
	})))
}
