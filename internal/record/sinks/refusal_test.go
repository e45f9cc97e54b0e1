package sinks

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// judge is an HTTP sink that decides on each request by its number, from 1, and its body.
type judge struct {
	config Config
	mu     sync.Mutex
	times  []time.Time
	taken  []byte
}

func newJudge(t *testing.T, kind policy.SinkType, decide func(n int, body []byte, h http.Header) (int, string)) *judge {
	j := &judge{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		j.mu.Lock()
		defer j.mu.Unlock()
		j.times = append(j.times, time.Now())
		status, reply := decide(len(j.times), body, w.Header())
		if status == http.StatusOK {
			j.taken = append(j.taken, body...)
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, reply)
	}))
	t.Cleanup(server.Close)
	j.config = configFor(t, Sink{Type: kind, URL: server.URL + "/hooks/password", Token: "t0ken"})
	return j
}

// run records an alert for each target, since every kind of sink takes those.
func (j *judge) run(t *testing.T, grace time.Duration, targets ...string) error {
	r := startRun(t, j.config, "aaaaaa")
	for _, target := range targets {
		r.Record(audit.Event{Kind: audit.Alert, Op: "budget", Target: target})
	}
	return r.finish(grace)
}

func says(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, without %q", err, text)
		}
	}
}

func TestABadEventTakesNoOtherWithIt(t *testing.T) {
	for _, kind := range []policy.SinkType{policy.SinkOTLP, policy.SinkWebhook, Alerts} {
		for _, status := range []int{400, 413, 422} {
			j := newJudge(t, kind, func(_ int, body []byte, _ http.Header) (int, string) {
				if bytes.Contains(body, []byte("poison")) {
					return status, `{"message": "no\u001b[2J t0ken at /hooks/password"}`
				}
				return 200, ""
			})
			err := j.run(t, patience, "good-1", "poison", "good-2", "long-"+strings.Repeat("x", 1000)+"poison", "good-3")
			says(t, err, "1 event was dropped and 1 shortened", "event 2 of run aaaaaa", fmt.Sprint(status), `(no\x1b[2J *** at /***)`)
			for _, target := range []string{"good-1", "good-2", "good-3", "long-"} {
				plain, inOTLP := bytes.Count(j.taken, []byte(`"target":"`+target)), bytes.Count(j.taken, []byte(`\"target\":\"`+target))
				if plain+inOTLP != 1 {
					t.Errorf("%s, %d: %s arrived %d times", kind, status, target, plain+inOTLP)
				}
			}
			if Waiting(j.config.Spool) != 0 || !Lost(j.config.Spool) {
				t.Errorf("%s, %d: %d waiting; lost: %v", kind, status, Waiting(j.config.Spool), Lost(j.config.Spool))
			}
		}
	}
}

func TestASinkThatRefusesAllIsNotAskedForEachEvent(t *testing.T) {
	j := newJudge(t, policy.SinkOTLP, func(int, []byte, http.Header) (int, string) { return 400, "" })
	targets := make([]string, 1999)
	for i := range targets {
		targets[i] = fmt.Sprint(i)
	}
	says(t, j.run(t, patience, targets...), "2000 events were dropped")
	if len(j.times) > 200 || Waiting(j.config.Spool) != 0 {
		t.Errorf("%d requests, %d waiting", len(j.times), Waiting(j.config.Spool))
	}
}

func TestAWrongSettingLosesNothingAndIsNotRetried(t *testing.T) {
	for status, advice := range map[int]string{401: "its token", 403: "its token", 404: "that URL", 415: "that URL", 501: "that URL"} {
		j := newJudge(t, policy.SinkOTLP, func(n int, _ []byte, _ http.Header) (int, string) {
			if n == 1 {
				return status, ""
			}
			return 200, ""
		})
		says(t, j.run(t, patience, "kept"), "wait in the spool", fmt.Sprint(status), advice, "log --send aaaaaa")
		if len(j.times) != 1 {
			t.Errorf("%d: %d requests", status, len(j.times))
		}
		check(t, Drain(t.Context(), j.config))
		if !bytes.Contains(j.taken, []byte("kept")) || Waiting(j.config.Spool) != 0 || Lost(j.config.Spool) {
			t.Errorf("%d: once mended, it got %s", status, j.taken)
		}
	}
}

func TestWhichStatusesAreRetried(t *testing.T) {
	for status := 300; status < 600; status++ {
		inSpec := status == 429 || status >= 502 && status <= 504
		if retried := causeOf(policy.SinkOTLP, status) == outage; retried != inSpec {
			t.Errorf("OTLP retries %d: %v", status, retried)
		}
		if retried := causeOf(policy.SinkWebhook, status) == outage; retried != (inSpec || status == 408 || status >= 500) {
			t.Errorf("a webhook retries %d: %v", status, retried)
		}
	}
}

func TestRetryAfterIsKept(t *testing.T) {
	busyOnce := func(wait string) *judge {
		return newJudge(t, policy.SinkOTLP, func(n int, _ []byte, h http.Header) (int, string) {
			if n > 1 {
				return 200, ""
			}
			h.Set("Retry-After", wait)
			return 429, ""
		})
	}
	j := busyOnce("1")
	check(t, j.run(t, patience, "late"))
	if len(j.times) < 2 || j.times[1].Sub(j.times[0]) < time.Second {
		t.Errorf("asked at %v", j.times)
	}
	for _, wait := range []string{"600", time.Now().Add(10 * time.Minute).UTC().Format(http.TimeFormat)} {
		j, began := busyOnce(wait), time.Now()
		err := j.run(t, patience, "late")
		says(t, err, "wait in the spool", "429")
		if pause, waiting := RetryIn(err); !waiting || pause < 9*time.Minute {
			t.Errorf("%s: to be tried again in %v: %v", wait, pause, waiting)
		}
		if len(j.times) != 1 || time.Since(began) >= patience {
			t.Errorf("%s: %d requests in %v", wait, len(j.times), time.Since(began))
		}
	}
}

func TestPartialSuccessIsReportedAndNotRetried(t *testing.T) {
	for reply, want := range map[string]string{
		`{"partialSuccess":{"rejectedLogRecords":"1","errorMessage":"too old"}}`: "1 event was dropped",
		`{"partialSuccess":{"rejectedLogRecords":1}}`:                            "1 event was dropped",
		`{"partialSuccess":{"errorMessage":"use gzip"}}`:                         "warns: use gzip",
		`{"partialSuccess":{}}`:                                                  "",
	} {
		j := newJudge(t, policy.SinkOTLP, func(n int, _ []byte, _ http.Header) (int, string) {
			if n == 1 {
				return 200, reply
			}
			return 200, "{}"
		})
		if err := j.run(t, patience, "once"); want == "" {
			check(t, err)
		} else {
			says(t, err, want)
		}
		if n := bytes.Count(j.taken, []byte(`"stringValue":"once"`)); n != 1 || Waiting(j.config.Spool) != 0 {
			t.Errorf("%s: sent %d times, %d waiting", reply, n, Waiting(j.config.Spool))
		}
	}
}
