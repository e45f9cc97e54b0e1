package e2b

import (
	"errors"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

// The alternatives to what E2B has and we lack.
const (
	noEvents    = "E2B's events and webhooks belong to its accounts; read the records under /glassroom/v1/runs, or send them on with audit.sinks"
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
		"POST /sandboxes/{sandbox}/refreshes":  withBody(s.refresh),
		"GET /sandboxes/metrics":               s.latestMetrics,
		"GET /sandboxes/{id}/logs":             s.sandboxLogLines,
		"GET /v2/sandboxes/{id}/logs":          s.sandboxLogs,

		"POST /v3/templates":                              withBody(s.requestBuild),
		"GET /templates/{template}/files/{hash}":          s.linkUpload,
		"POST /v2/templates/{template}/builds/{build}":    withBody(s.startBuild),
		"GET /templates/{template}/builds/{build}/status": s.buildStatus,
		"GET /templates/{template}/builds/{build}/logs":   s.buildLogs,
		"GET /templates":                                  s.listTemplates,
		"GET /v2/templates":                               s.pageTemplates,
		"GET /templates/{template}":                       s.describeTemplate,
		"GET /templates/{template}/{below}":               s.belowTemplates,
		"PATCH /templates/{template}":                     withBody(s.updateTemplate),
		"PATCH /v2/templates/{template}":                  withBody(s.updateTemplate),
		"DELETE /templates/{template}":                    s.deleteTemplate,
		"POST /templates/tags":                            withBody(s.assignTags),
		"DELETE /templates/tags":                          withBody(s.removeTags),

		"POST /volumes":            withBody(s.createVolume),
		"GET /volumes":             s.listVolumes,
		"GET /volumes/{volume}":    s.describeVolume,
		"DELETE /volumes/{volume}": s.deleteVolume,

		"POST /secrets":            withBody(s.createSecret),
		"GET /secrets":             s.listSecrets,
		"GET /secrets/{secret}":    s.describeSecret,
		"POST /secrets/{secret}":   withBody(s.updateSecret),
		"DELETE /secrets/{secret}": s.deleteSecret,
	} {
		durations := s.metrics.durations.MustCurryWith(prometheus.Labels{"route": pattern})
		s.mux.Handle(pattern, promhttp.InstrumentHandlerDuration(durations, s.withKey(serve)))
	}
	for why, paths := range map[string][]string{
		noEvents: {"/events"},
		noKeys:   {"/teams", "/api-keys", "/access-tokens"},
	} {
		for _, path := range paths {
			refuse := s.withKey(func(*call) error { return unsupported(why) })
			s.mux.Handle(path, refuse)
			s.mux.Handle(path+"/", refuse)
		}
	}
	s.mux.Handle("PUT "+uploadPath, s.withToken(s.upload))
	s.mux.Handle("/volumecontent/{volume}/{resource}", s.withToken(s.volumeContent))
	s.mux.HandleFunc(dashboardPath, func(w http.ResponseWriter, r *http.Request) {
		if s.dashboard == nil {
			s.fail(w, r, unsupported(noDashboard))
			return
		}
		s.dashboard.ServeHTTP(w, r)
	})
	s.mux.HandleFunc("GET /health", s.health)
	s.mux.HandleFunc("GET /metrics", s.serveMetrics)
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { s.fail(w, r, errors.Join(errUnproven, noRoute(r))) })
}

func noRoute(r *http.Request) error {
	return refusal.New(http.StatusNotFound, "there is no route %.10s %.200s", r.Method, r.URL.Path)
}
