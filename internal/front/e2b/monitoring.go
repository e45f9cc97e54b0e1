package e2b

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
)

// metrics name no key and no sandbox.
type metrics struct {
	handler   http.Handler
	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec
	creates   prometheus.Histogram
}

func newMetrics(s *Server) *metrics {
	buckets := prometheus.ExponentialBuckets(0.001, 2, 17) // 1 ms to 66 s
	m := &metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "glassroom_requests_total", Help: "Answers, by plane and status.",
		}, []string{"plane", "code"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "glassroom_request_duration_seconds", Help: "Time to answer a request to the control plane, by route.", Buckets: buckets,
		}, []string{"route"}),
		creates: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "glassroom_create_duration_seconds", Help: "Time of the creates that succeeded.", Buckets: buckets,
		}),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.requests, m.durations, m.creates, prometheus.CollectorFunc(s.collect),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
	return m
}

// collect reports the numbers that the backend keeps.
func (s *Server) collect(out chan<- prometheus.Metric) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	report := func(name, help string, kind prometheus.ValueType, labels prometheus.Labels, n int64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("glassroom_"+name, help, nil, labels), kind, float64(n))
	}
	c := s.fleet.Counts()
	for state, n := range map[string]int{"running": c.Running, "paused": c.Paused, "warm": c.Warm} {
		report("sandboxes", "Sandboxes, by state.", gauge, prometheus.Labels{"state": state}, int64(n))
	}
	if c.Capacity > 0 {
		report("sandboxes_max", "Sandboxes that may run at once.", gauge, nil, int64(c.Capacity))
	}
	for start, n := range map[string]int64{"warm": c.WarmStarts.Load(), "cold": c.ColdStarts.Load()} {
		report("creates_total", "Creates from a template, warm or cold.", counter, prometheus.Labels{"start": start}, n)
	}
	report("snapshots", "Stored snapshots.", gauge, nil, int64(c.Snapshots))
	report("pauses_total", "Sandboxes paused.", counter, nil, c.Pauses.Load())
	report("resumes_total", "Sandboxes resumed.", counter, nil, c.Resumes.Load())
	report("start_failures_total", "Sandboxes that failed to start or resume.", counter, nil, c.Failures.Load())
	report("requests_in_flight", "Requests under way.", gauge, nil, s.inFlight.Load())
}

// statusWriter counts an answer as it begins. Prometheus's own would miss a stream that breaks off.
type statusWriter struct {
	http.ResponseWriter
	requests *prometheus.CounterVec
	plane    string
	counted  bool
}

func (w *statusWriter) count(status int) {
	if !w.counted && status >= 200 && status < 600 {
		w.counted = true
		w.requests.WithLabelValues(w.plane, strconv.Itoa(status)).Inc()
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
		s.fail(w, r, fleet.ErrShuttingDown)
		return
	}
	_ = reply(w, http.StatusOK, map[string]string{"status": "ok"})
}

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	if !s.config.OpenMetrics {
		if _, err := s.authenticate(r); err != nil {
			s.fail(w, r, err)
			return
		}
	}
	s.metrics.handler.ServeHTTP(w, r)
}
