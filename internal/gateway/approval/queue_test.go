package approval

import (
	"context"
	"io"
	"net"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/audittest"
)

func newQueue(t *testing.T) *Queue {
	q := NewQueue("run1", 30*time.Second, new(audittest.Sink))
	t.Cleanup(q.Close)
	return q
}

// pose asks, and returns once the request is held.
func pose(t *testing.T, q *Queue, r Request) (id string, outcome <-chan error) {
	t.Helper()
	result := make(chan error, 1)
	_, changed := q.Watch()
	go func() { result <- q.Ask(t.Context(), r) }()
	select {
	case <-changed:
	case err := <-result:
		t.Fatalf("not held: %v", err)
	}
	held, _ := q.Watch()
	return held[len(held)-1].ID, result
}

func TestAnswersThroughTheSocket(t *testing.T) {
	q := newQueue(t)
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go q.Serve(listener)
	dial := func() net.Conn {
		conn, err := net.Dial("unix", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		return conn
	}
	reply := func(id string, answer Answer) error {
		_, err := exchange(dial(), command{ID: id, Answer: answer})
		return err
	}
	for _, answer := range []Answer{Once, No, Always, Never} {
		r := Request{Target: "x", Body: []byte("\xff"), Scope: string(answer)}
		yes, lasting := answer == Once || answer == Always, answer == Always || answer == Never
		id, outcome := pose(t, q, r)
		twinID, twin := pose(t, q, r)
		otherID, other := pose(t, q, ForHost("other.test:443"))
		if got, err := exchange(dial(), command{}); err != nil || len(got.Held) != 3 || got.Held[0].ID != id || string(got.Held[0].Body) != "\xff" {
			t.Fatalf("listed %+v, %v", got, err)
		}
		if err := reply(id, "maybe"); err == nil {
			t.Error("a made-up answer was taken")
		}
		if err := reply(id, answer); err != nil {
			t.Fatal(err)
		}
		if err := <-outcome; (err == nil) != yes {
			t.Errorf("%s gave %v", answer, err)
		}
		if err := reply(id, Once); err == nil || err.Error() != ErrNotHeld.Error() {
			t.Errorf("answering twice: %v", err)
		}
		if stillHeld := reply(twinID, No) == nil; stillHeld == lasting || (<-twin == nil) != (answer == Always) {
			t.Errorf("after %s, its twin was held: %v", answer, stillHeld)
		}
		if lasting && (q.Ask(t.Context(), r) == nil) != yes {
			t.Errorf("%s did not last", answer)
		}
		if err := reply(otherID, No); err != nil || <-other == nil {
			t.Errorf("%s reached another scope: %v", answer, err)
		}
	}
}

func TestNoAnswerMeansNo(t *testing.T) {
	var sink audittest.Sink
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	full, closing := newQueue(t), newQueue(t)
	for range maxHeld {
		pose(t, full, Request{})
	}
	_, waiting := pose(t, closing, Request{})
	closing.Close()
	for want, err := range map[string]error{
		"nobody answered within 1ms": NewQueue("r", time.Millisecond, &sink).Ask(t.Context(), Request{}),
		"withdrawn":                  newQueue(t).Ask(gone, Request{}),
		"waiting already":            full.Ask(t.Context(), Request{}),
		"the run is ending":          <-waiting,
		"nobody to ask":              (*Queue)(nil).Ask(t.Context(), Request{}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if events := sink.Of(audit.Approval); len(events) != 2 || events[0].Op != "held" || events[1].Verdict != audit.Blocked {
		t.Errorf("recorded %+v", events)
	}
}

func TestWhatIsShownIsWhatIsSent(t *testing.T) {
	const body = "to: a@b\r\n\x1b[2J\u202e\ufe0f\xff"
	req := httptest.NewRequest("POST", "https://api.test/send?to=all", strings.NewReader(body))
	req.Header.Set("X-Note", "hi")
	r, err := ForHTTP(req, "https://api.test/send", "network.allow[0]")
	want := []string{"POST https://api.test/send?to=all", "X-Note: hi", "", `to: a@b\r`, `\x1b[2J\u202e\ufe0f\xff`}
	if err != nil || !slices.Equal(r.Lines(), want) || r.Scope != "POST https://api.test/send" {
		t.Errorf("shown %q in scope %q, %v", r.Lines(), r.Scope, err)
	}
	if sent, _ := io.ReadAll(req.Body); string(sent) != body {
		t.Errorf("sent %q", sent)
	}
	long := httptest.NewRequest("POST", "/", io.MultiReader(strings.NewReader(strings.Repeat("x", MaxBody+1))))
	if _, err := ForHTTP(long, "/", ""); err == nil || !strings.Contains(err.Error(), "4 MiB") {
		t.Errorf("a body too long to show: %v", err)
	}
}
