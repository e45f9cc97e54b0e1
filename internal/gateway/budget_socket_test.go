package gateway_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/websocket"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/budget"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestBudgetOnAWebSocket(t *testing.T) {
	// It is longer than the part of a message that is held back to be read.
	call := `{"type":"response.create","model":"m","input":"` + strings.Repeat("x", 3<<20) + `"}`
	var arrived atomic.Int32
	server := websocket.Handler(func(conn *websocket.Conn) {
		for got := ""; websocket.Message.Receive(conn, &got) == nil; {
			if arrived.Add(1); got != call {
				return
			}
			_ = websocket.Message.Send(conn, `{"type":"response.completed","response":{"usage":{"input_tokens":70,"output_tokens":40}}}`)
		}
	})
	w := newWorld(t, server.ServeHTTP, []policy.HostRule{{Host: "ok.test", API: policy.OpenAI}}, func(w *world, c *gateway.Config) {
		c.Budget = budget.New(budget.Config{Limit: budget.Spend{Tokens: 100}, Sink: w})
	})
	conn, err := w.webSocket("/v1/responses", nil)
	w.check(err)
	var reply string
	w.check(websocket.Message.Send(conn, call))
	w.check(websocket.Message.Receive(conn, &reply))
	if e := w.event(audit.Usage, "", "ok.test"); e.Tokens != (audit.Tokens{Input: 70, Output: 40}) || e.Model != "m" {
		t.Errorf("got %+v", e)
	}
	w.check(websocket.Message.Send(conn, `{"type":"response.create"}`))
	if err := websocket.Message.Receive(conn, &reply); err == nil || arrived.Load() != 1 {
		t.Errorf("at the limit, %d calls arrived: %v", arrived.Load(), err)
	}
	if e := w.event(audit.HTTPRequest, audit.Blocked, "https://ok.test/v1/responses"); e.Rule != "budget" {
		t.Errorf("got %+v", e)
	}
}
