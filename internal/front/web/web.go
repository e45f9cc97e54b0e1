// Package web serves the dashboard and the API under /glassroom/v1: runs, their
// records and changes, and approvals. It runs on the host.
//
// Callers show a token in a header. There are no cookies, since a browser sends
// those to every port of a host, and so to the pages that sandboxes publish.
package web

import (
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// Prefix starts every path that the handler serves. The dashboard is at Prefix itself.
const Prefix = "/glassroom/"

const apiPrefix = Prefix + "v1"

// via says in a run's record how the user steered it.
const via = "in the dashboard"

// ErrUnknownToken is what Authorize returns for a token that is nobody's.
var ErrUnknownToken = errors.New("unknown token")

// Config is what a handler serves, and to whom.
type Config struct {
	Store *store.Store
	// Authorize says what a token may do. It is never given an empty one.
	Authorize func(token string) (Access, error)
	// Names are the host names under which the handler is reached, besides
	// localhost and bare addresses.
	Names []string
}

// Access is what one caller may do. The zero Access sees nothing.
type Access struct {
	// Sees chooses the runs that exist for the caller.
	Sees func(store.Info) bool
	// Decides marks a person: one who may approve and steer, and is shown the
	// host's folders and errors. An agent's program must never have such a token.
	Decides bool
}

func (a Access) sees(run *store.Run) bool { return a.Sees != nil && a.Sees(run.Info()) }

type handler struct {
	Config
	state   glassroom.State
	mux     *http.ServeMux
	tallies perRun[tally]
	counts  perRun[count]
	reports perRun[applyReports]
	scans   chan struct{} // has one entry for each long read of a record
	// pictures has one entry for each picture being taken. A person's are apart, so that no key's sandbox can keep them waiting.
	pictures struct{ ofPeople, ofKeys chan struct{} }
	// layers bounds the reviews under way, and keeps two from reading one layer at once.
	layers [4]sync.Mutex
}

// call is a request of the API from a known caller.
type call struct {
	*http.Request
	Access
	w http.ResponseWriter
}

type route struct {
	method, path string // below apiPrefix
	serve        func(*handler, *call) error
}

// routes is the API. A test checks openapi.yaml against it.
func routes() []route {
	return []route{
		{"GET", "/access", (*handler).access},
		{"GET", "/runs", (*handler).listRuns},
		{"GET", "/runs/{run}", (*handler).getRun},
		{"GET", "/runs/{run}/events", (*handler).events},
		{"GET", "/runs/{run}/record", reading((*handler).record)},
		{"GET", "/runs/{run}/activity", reading((*handler).activity)},
		{"GET", "/runs/{run}/desktop", reading((*handler).desktop)},
		{"GET", "/runs/{run}/screen", reading((*handler).screen)},
		{"GET", "/runs/{run}/diff", reading((*handler).diff)},
		{"GET", "/runs/{run}/patch", reading((*handler).patch)},
		{"POST", "/runs/{run}/apply", steering("apply", (*handler).apply)},
		{"POST", "/runs/{run}/undo", steering("undo", (*handler).undo)},
		{"POST", "/runs/{run}/discard", steering("discard", (*handler).discard)},
		{"GET", "/runs/{run}/checkpoints", reading((*handler).checkpoints)},
		{"GET", "/runs/{run}/checkpoints/diff", reading((*handler).diffCheckpoints)},
		{"POST", "/runs/{run}/rewind", steering("rewind", (*handler).rewind)},
		{"POST", "/runs/{run}/kill", steering("kill", (*handler).kill)},
		{"POST", "/runs/{run}/resume", steering("resume", (*handler).resume)},
		{"POST", "/runs/{run}/allow", steering("allow", (*handler).allow)},
		{"POST", "/runs/{run}/deny", steering("deny", (*handler).deny)},
		{"GET", "/approvals", (*handler).listApprovals},
		{"GET", "/approvals/{id}", (*handler).getApproval},
		{"GET", "/approvals/{id}/outcome", (*handler).getOutcome},
		{"POST", "/approvals/{id}/approve", (*handler).approve},
		{"POST", "/approvals/{id}/reject", (*handler).reject},
	}
}

// New returns the handler of the paths under Prefix.
func New(config Config) http.Handler {
	h := &handler{Config: config, mux: http.NewServeMux(), scans: make(chan struct{}, maxLongScans)}
	h.tallies.most, h.counts.most, h.reports.most = maxTallies, maxCounts, maxTallies
	h.pictures.ofPeople, h.pictures.ofKeys = make(chan struct{}, maxPictures), make(chan struct{}, maxPictures)
	h.state = glassroom.State{Dir: config.Store.Dir(), Via: via}
	for _, route := range routes() {
		h.mux.Handle(route.method+" "+apiPrefix+route.path, h.api(route.serve))
	}
	h.mux.Handle(apiPrefix+"/", h.api(func(_ *handler, c *call) error {
		return refusal.New(http.StatusNotFound, "there is no route %.20s %.200s; %s/openapi.yaml lists them", c.Method, c.URL.Path,
			apiPrefix)
	}))
	serveAssets(h.mux)
	return h
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	protect(w.Header())
	if err := checkHost(r, h.Names); err != nil {
		writeError(w, err, false)
		return
	}
	h.mux.ServeHTTP(w, r)
}

// api puts the guards in front of a route.
func (h *handler) api(serve func(*handler, *call) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{Request: r, w: w}
		err := checkOrigin(r)
		if err == nil {
			c.Access, err = h.identify(r)
		}
		if err == nil {
			err = serve(h, c)
		}
		if err != nil {
			writeError(w, err, c.Decides)
		}
	}
}

func (h *handler) identify(r *http.Request) (Access, error) {
	token := r.Header.Get("X-API-Key")
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		token = rest
	}
	if token == "" {
		return Access{}, refusal.New(http.StatusUnauthorized, "this needs a token; send it as `Authorization: Bearer TOKEN`")
	}
	access, err := h.Authorize(token)
	if errors.Is(err, ErrUnknownToken) {
		err = refusal.New(http.StatusUnauthorized, "the token is not valid; use the link that glassroom printed when it last started")
	}
	if err != nil {
		return Access{}, err
	}
	return access, nil
}

func (h *handler) access(c *call) error {
	return reply(c.w, http.StatusOK, map[string]bool{"decides": c.Decides})
}

// needPerson keeps an agent from granting itself what the policy leaves to a person.
func (c *call) needPerson(verb string) error {
	if c.Decides {
		return nil
	}
	return refusal.New(http.StatusForbidden, "an API key cannot %s, since an agent's own program has it; use the dashboard's token, "+
		"or `glassroom %[1]s` on the server", verb)
}

// run reads the run that the path names. One that the caller may not see is
// answered like one that does not exist.
func (h *handler) run(c *call) (*store.Run, error) {
	id := c.PathValue("run")
	run, err := h.Store.Get(id)
	if errors.Is(err, store.ErrNotFound) || err == nil && !c.sees(run) {
		return nil, refusal.New(http.StatusNotFound, "there is no run %.60q; it may have been removed", id)
	}
	return run, err
}
