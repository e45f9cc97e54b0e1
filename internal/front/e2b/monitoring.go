package e2b

import (
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
)

// statusCounts counts answers by their status.
type statusCounts [600]atomic.Int64

type counters struct {
	control, traffic statusCounts
	underWay         atomic.Int64
}

// statusWriter counts the status of one answer.
type statusWriter struct {
	http.ResponseWriter
	counts  *statusCounts
	counted bool
}

func (w *statusWriter) count(status int) {
	if !w.counted && status >= 200 && status < len(w.counts) {
		w.counted = true
		w.counts[status].Add(1)
	}
}

func (w *statusWriter) WriteHeader(status int) {
	w.count(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) Write(p []byte) (int, error) {
	w.count(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

// Unwrap is for http.ResponseController.
func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	if s.draining.Load() {
		s.fail(w, r, errDraining())
		return
	}
	_ = reply(w, http.StatusOK, map[string]string{"status": "ok"})
}

// metrics answers in Prometheus's text format. It names no key and no sandbox.
func (s *Server) metrics(w http.ResponseWriter, r *http.Request) {
	if !s.config.OpenMetrics {
		if _, err := s.authenticate(r); err != nil {
			s.fail(w, r, err)
			return
		}
	}
	var out strings.Builder
	var name string
	family := func(family, kind, help string) {
		name = family
		fmt.Fprintf(&out, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	}
	value := func(labels string, n int64) { fmt.Fprintf(&out, "%s%s %d\n", name, labels, n) }
	single := func(name, kind, help string, n int64) { family(name, kind, help); value("", n) }

	c := s.fleet.Counts()
	family("glassroom_sandboxes", "gauge", "Sandboxes, by state.")
	value(`{state="running"}`, int64(c.Running))
	value(`{state="paused"}`, int64(c.Paused))
	value(`{state="warm"}`, int64(c.Warm))
	if c.Capacity > 0 { // a cluster's is not known
		single("glassroom_sandboxes_max", "gauge", "Sandboxes that may run at once.", int64(c.Capacity))
	}
	single("glassroom_snapshots", "gauge", "Stored snapshots.", int64(c.Snapshots))
	family("glassroom_creates_total", "counter", "Creates from a template, by whether the pool had a sandbox.")
	value(`{start="warm"}`, c.WarmHits)
	value(`{start="cold"}`, c.ColdStarts)
	single("glassroom_pauses_total", "counter", "Sandboxes paused.", c.Pauses)
	single("glassroom_resumes_total", "counter", "Sandboxes resumed.", c.Resumes)
	single("glassroom_start_failures_total", "counter", "Sandboxes that failed to start or resume.", c.Failures)
	single("glassroom_requests_in_flight", "gauge", "Requests under way.", s.counters.underWay.Load())
	family("glassroom_requests_total", "counter", "Answers, by plane and status.")
	for _, plane := range []struct {
		name   string
		counts *statusCounts
	}{{"control", &s.counters.control}, {"sandbox", &s.counters.traffic}} {
		for status := range plane.counts {
			if n := plane.counts[status].Load(); n > 0 {
				value(fmt.Sprintf(`{plane=%q,code="%d"}`, plane.name, status), n)
			}
		}
	}
	single("go_goroutines", "gauge", "Goroutines of the server.", int64(runtime.NumGoroutine()))
	if open, err := os.ReadDir("/proc/self/fd"); err == nil {
		single("process_open_fds", "gauge", "Open descriptors of the server.", int64(len(open)))
	}
	var size, resident int64
	if statm, err := os.ReadFile("/proc/self/statm"); err == nil {
		if _, err := fmt.Sscan(string(statm), &size, &resident); err == nil {
			single("process_resident_memory_bytes", "gauge", "Resident memory of the server.", resident*int64(os.Getpagesize()))
		}
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	_, _ = w.Write([]byte(out.String())) // it fails only if the client has left
}
