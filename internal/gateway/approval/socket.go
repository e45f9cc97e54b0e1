package approval

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// SocketName is the queue's socket in the run's folder, which no sandbox sees.
const SocketName = "approvals.sock"

const (
	protocolVersion = 1
	socketTimeout   = 30 * time.Second
)

// command is the one message that a client sends. Without an id it asks for the list.
type command struct {
	Version int    `json:"v"`
	ID      string `json:"id,omitempty"`
	Answer  Answer `json:"answer,omitempty"`
	Via     string `json:"via,omitempty"` // how the answer came, for the record
	// Brief lists the requests without their bodies, but for that of Show.
	Brief bool   `json:"brief,omitempty"`
	Show  string `json:"show,omitempty"`
}

type response struct {
	Held   []Held   `json:"held,omitempty"`
	Bodies [][]byte `json:"bodies,omitempty"` // in the order of Held
	Error  string   `json:"error,omitempty"`
}

// Serve answers clients until the listener is closed.
func (q *Queue) Serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors, most likely
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go func() {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(socketTimeout))
			_ = json.NewEncoder(conn).Encode(q.serveCommand(conn))
		}()
	}
}

func (q *Queue) serveCommand(client io.Reader) (r response) {
	var c command
	err := json.NewDecoder(io.LimitReader(client, 4<<10)).Decode(&c)
	switch {
	case err != nil:
	case c.Version != protocolVersion:
		err = errors.New("the run was started by another version of Glassroom; answer with that one")
	case c.ID != "":
		err = q.answer(c.ID, c.Answer, cmp.Or(c.Via, "with a command"))
	default:
		r.Held, _ = q.Watch()
		for _, held := range r.Held {
			if c.Brief && held.ID != c.Show {
				held.Body = nil
			}
			r.Bodies = append(r.Bodies, held.Body)
		}
	}
	if err != nil {
		r.Error = err.Error()
	}
	return r
}

// exchange sends a command to the run at the other end of conn, and closes it.
func exchange(conn net.Conn, c command) (r response, err error) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(socketTimeout))
	c.Version = protocolVersion
	if err = json.NewEncoder(conn).Encode(c); err == nil {
		err = json.NewDecoder(conn).Decode(&r)
	}
	if err != nil {
		return r, fmt.Errorf("talk to the run: %w", err)
	}
	for i := range min(len(r.Held), len(r.Bodies)) {
		r.Held[i].Body = r.Bodies[i]
	}
	if r.Error == ErrNotHeld.Error() {
		return r, ErrNotHeld
	}
	if r.Error != "" {
		return r, errors.New(r.Error)
	}
	return r, nil
}
