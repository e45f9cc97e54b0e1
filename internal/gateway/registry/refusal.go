package registry

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// onePull is the span in which requests about one name are one pull. Docker asks several times, above all when it is refused.
	onePull     = 10 * time.Second
	maxRecorded = 1024
)

// apiError is an error in the form that registry clients show. Its message is for the sandbox.
type apiError struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *apiError) Error() string { return e.Message }

// isContainerd tells containerd's client, which BuildKit uses too, from Docker's older one.
func isContainerd(r *http.Request) bool {
	return strings.Contains(r.UserAgent(), "containerd") || strings.Contains(r.UserAgent(), "buildkit")
}

func writeError(w http.ResponseWriter, r *http.Request, err error) {
	refusal, ok := errors.AsType[*apiError](err)
	if !ok {
		panic(http.ErrAbortHandler) // the client has left, or the network was cut
	}
	status := refusal.status
	// An answer to HEAD has no room for the message. This one makes containerd ask again with GET, as Docker's client does anyway.
	if r.Method == http.MethodHead && isContainerd(r) && status == http.StatusForbidden {
		status = http.StatusMethodNotAllowed
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct {
		Errors []*apiError `json:"errors"`
	}{[]*apiError{refusal}})
}

// pull names what an event is about. op is "push" or empty.
type pull struct{ name, op string }

// record adds an event, unless it would only repeat the last about the same pull.
func (g *Registry) record(p pull, e audit.Event) {
	e.Kind, e.Target, e.Op = audit.ImagePull, p.name, cmp.Or(p.op, e.Op)
	p.op += string(e.Verdict) + string(e.Outcome)
	now := g.Now()
	g.mu.Lock()
	last, seen := g.recorded[p]
	isRepeat := seen && now.Sub(last) < onePull && e.Op != "fetch"
	if !isRepeat {
		if len(g.recorded) >= maxRecorded {
			maps.DeleteFunc(g.recorded, func(_ pull, at time.Time) bool { return now.Sub(at) >= onePull })
		}
		if len(g.recorded) < maxRecorded {
			g.recorded[p] = now
		}
	}
	g.mu.Unlock()
	if !isRepeat {
		g.Events.Record(e)
	}
}

// refuse records a blocked pull or push, and returns what the sandbox is told.
func (g *Registry) refuse(p pull, d policy.Decision, fix string) error {
	g.record(p, audit.Event{Verdict: audit.Blocked, Rule: d.Rule, Reason: d.Reason})
	return refusalOf(p, d, fix)
}

func refusalOf(p pull, d policy.Decision, fix string) *apiError {
	sentence := fmt.Sprintf("Glassroom refused to %s %s: %s. %s", cmp.Or(p.op, "pull"), p.name, d.Reason, fix)
	// For the code DENIED, Docker would tell the user to log in.
	return &apiError{http.StatusForbidden, "UNSUPPORTED", strings.TrimSpace(sentence)}
}
