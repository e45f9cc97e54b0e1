package e2b

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

// The alternatives to what E2B has and we lack.
const (
	noBuilds = "template builds are not supported; build an image with any OCI tool and have the " +
		"server's operator run `glassroom template create NAME --image IMAGE`, or set a sandbox up and take a snapshot of it"
	noVolumes = "volumes are not supported; keep files in a paused sandbox or a snapshot, " +
		"or share a host folder with `glassroom serve --ro` or `--rw`"
	noSecrets = "stored secrets are not supported; bind one to a host with `glassroom serve --secret NAME@HOST`, " +
		"and sandboxes get a placeholder"
	noLogs      = "E2B's logs and events are not supported; each run's record is under /glassroom/v1/runs, and in `glassroom log`"
	noKeys      = "keys and teams cannot be managed over the API; use `glassroom key`"
	noDashboard = "this server has no dashboard and keeps no runs; read the records where the policy's audit.sinks send them"
)

const dashboardPath = "/glassroom/"

func unsupported(why string) error { return refusal.New(http.StatusNotImplemented, "%s", why) }

func (s *Server) route() {
	for pattern, serve := range map[string]func(*call) error{
		"POST /sandboxes":                      withBody(s.create),
		"POST /v2/sandboxes":                   withBody(s.create),
		"GET /sandboxes":                       s.listRunning,
		"GET /v2/sandboxes":                    s.list,
		"GET /sandboxes/{sandbox}":             s.describe,
		"DELETE /sandboxes/{sandbox}":          s.kill,
		"POST /sandboxes/{sandbox}/connect":    withBody(s.connect),
		"POST /v2/sandboxes/{sandbox}/connect": withBody(s.connect),
		"POST /sandboxes/{sandbox}/resume":     withBody(s.connect),
		"POST /sandboxes/{sandbox}/timeout":    withBody(s.setTimeout),
		"GET /sandboxes/{sandbox}/metrics":     s.sandboxMetrics,
		"PUT /sandboxes/{sandbox}/network":     withBody(s.setNetwork),
		"POST /sandboxes/{sandbox}/pause":      withBody(s.pause),
		"POST /sandboxes/{sandbox}/fork":       withBody(s.fork),
		"POST /sandboxes/{sandbox}/snapshots":  withBody(s.snapshot),
		"GET /snapshots":                       s.listSnapshots,
		"DELETE /templates/{snapshot}":         s.deleteSnapshot,
	} {
		durations := s.metrics.durations.MustCurryWith(prometheus.Labels{"route": pattern})
		s.mux.Handle(pattern, promhttp.InstrumentHandlerDuration(durations, s.withKey(serve)))
	}
	for why, paths := range map[string][]string{
		noBuilds:  {"/templates", "/v2/templates", "/v3/templates"},
		noVolumes: {"/volumes"},
		noSecrets: {"/secrets"},
		noLogs:    {"/sandboxes/{id}/logs", "/v2/sandboxes/{id}/logs", "/events"},
		noKeys:    {"/teams", "/api-keys", "/access-tokens"},
	} {
		for _, path := range paths {
			refuse := s.withKey(func(*call) error { return unsupported(why) })
			s.mux.Handle(path, refuse)
			s.mux.Handle(path+"/", refuse)
		}
	}
	// A volume's content is asked for with a token that we never issue.
	s.mux.HandleFunc("/volumecontent/", func(w http.ResponseWriter, r *http.Request) { s.fail(w, r, unsupported(noVolumes)) })
	s.mux.HandleFunc(dashboardPath, func(w http.ResponseWriter, r *http.Request) {
		if s.dashboard == nil {
			s.fail(w, r, unsupported(noDashboard))
			return
		}
		s.dashboard.ServeHTTP(w, r)
	})
	s.mux.HandleFunc("GET /health", s.health)
	s.mux.HandleFunc("GET /metrics", s.serveMetrics)
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.fail(w, r, refusal.New(http.StatusNotFound, "there is no route %.10s %.200s", r.Method, r.URL.Path))
	})
}
