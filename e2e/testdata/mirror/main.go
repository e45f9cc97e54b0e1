// Command mirror answers each request with the request itself, on port 3000 and,
// over TLS, on 3443. It runs inside a sandbox. With an argument, it only checks that another is listening.
package main

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"

	"golang.org/x/net/websocket"
)

func main() {
	if len(os.Args) > 1 {
		if _, err := net.Dial("tcp", "127.0.0.1:3000"); err != nil {
			log.Fatal(err)
		}
		return
	}
	http.Handle("/socket", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "from=inside")
		_ = r.Write(w)
	})
	secure, err := net.Listen("tcp", "127.0.0.1:3443")
	if err != nil {
		log.Fatal(err)
	}
	(&httptest.Server{Listener: secure, Config: &http.Server{}}).StartTLS()
	log.Fatal(http.ListenAndServe("127.0.0.1:3000", nil))
}
