package interpreter

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
)

// The daemon's tests and e2e run real code. Here a context takes long to start, and then fails to.
func TestExecutionsThatWait(t *testing.T) {
	giveUp := make(chan struct{})
	server := httptest.NewServer(New(Config{Start: func(contexts.Command) (contexts.Process, error) {
		select {
		case <-giveUp:
		case <-t.Context().Done():
		}
		return nil, errors.New("no luck")
	}}))
	t.Cleanup(server.Close)
	execute := func(want int) *bufio.Reader {
		response, err := server.Client().Post(server.URL+"/execute", "application/json", strings.NewReader(`{"code": "1"}`))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { response.Body.Close() })
		if response.StatusCode != want {
			t.Fatalf("got %s, want %d", response.Status, want)
		}
		return bufio.NewReader(response.Body)
	}
	first := execute(http.StatusOK)
	for range maxExecutions - 1 {
		execute(http.StatusOK)
	}
	execute(http.StatusTooManyRequests)
	if line, err := first.ReadString('\n'); line != `{"type":"keepalive"}`+"\n" {
		t.Errorf("got %q, %v", line, err)
	}
	close(giveUp)
	rest, err := io.ReadAll(first)
	for _, want := range []string{`"name":"ContextUnavailable"`, "needs python3", "no luck", "end_of_execution"} {
		if !strings.Contains(string(rest), want) {
			t.Errorf("no %s in %s (%v)", want, rest, err)
		}
	}
	execute(http.StatusOK)
}
