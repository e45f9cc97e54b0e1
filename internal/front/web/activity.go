package web

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/authoring/why"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// A workload chooses how long its record is, so all that is kept of it is bounded.
const (
	maxHosts   = 500 // that were reached, and as many that were only refused
	maxRules   = 8
	maxPoints  = 512
	maxTallies = 32
	maxAnswers = 1000
)

type hostUse struct {
	Host        string    `json:"host"`
	Ports       []uint16  `json:"ports"`
	Rules       []string  `json:"rules"`
	Lookups     int64     `json:"lookups"`
	Connections int64     `json:"connections"`
	Requests    int64     `json:"requests"`
	Blocked     int64     `json:"blocked"`
	Sent        int64     `json:"sent"`
	Received    int64     `json:"received"`
	Last        time.Time `json:"last"`
	// Reason is why it was last blocked.
	Reason string `json:"reason,omitempty"`
	// Allowable is what was blocked only because no rule lists it, and Warning is what to know before allowing that.
	Allowable []string `json:"allowable,omitempty"`
	Warning   string   `json:"warning,omitempty"`
	// Granted is what the user has allowed during the run.
	Granted []string `json:"granted,omitempty"`

	unlisted []*why.Denial
}

// point is a moment of a run. All but Memory count from its start.
type point struct {
	Time      time.Time `json:"time"`
	CPUMillis int64     `json:"cpu_ms,omitempty"`
	Memory    int64     `json:"memory,omitempty"`
	USD       float64   `json:"usd,omitempty"`
	Tokens    int64     `json:"tokens,omitempty"`
}

// series keeps at most maxPoints, each of which stands for equally many.
type series struct {
	points []point
	shift  int // a point stands for 1<<shift
	filled int // how many the last stands for so far
}

func merged(earlier, later point) point {
	later.Memory = max(later.Memory, earlier.Memory)
	return later
}

func (s *series) add(p point) {
	if last := len(s.points) - 1; last >= 0 && s.filled < 1<<s.shift {
		s.points[last], s.filled = merged(s.points[last], p), s.filled+1
		return
	}
	if len(s.points) == maxPoints {
		for i := range maxPoints / 2 {
			s.points[i] = merged(s.points[2*i], s.points[2*i+1])
		}
		s.points, s.shift = s.points[:maxPoints/2], s.shift+1
	}
	s.points, s.filled = append(s.points, p), 1
}

// tally sums up a record as far as it has been read.
type tally struct {
	count
	hosts          map[string]*hostUse
	room           map[bool]int // hosts taken in, by whether they were first blocked
	hostsCut       bool
	explainer      *why.Explainer // nil if the run's policy cannot be read
	answers        []audit.Event  // the latest, to requests that were held
	samples, spend series
	spent          point
}

func (t *tally) add(e audit.Event) {
	t.count.add(e)
	switch {
	case e.Kind == audit.Approval && e.ID != "" && e.Answer != "":
		e.Target = ""
		t.answers = append(t.answers[max(0, len(t.answers)-maxAnswers+1):], e)
	case e.Kind == audit.Steer && (e.Op == "allow" || e.Op == "deny"):
		t.addGrant(e)
	case timeline.Sample(e):
		t.samples.add(point{Time: e.Time, CPUMillis: e.Resources.CPUMillis, Memory: e.Resources.Memory})
	case e.Kind == audit.Usage:
		t.spent.Time, t.spent.USD = e.Time, t.spent.USD+e.USD
		t.spent.Tokens += e.Tokens.Input + e.Tokens.Output + e.Tokens.CacheRead + e.Tokens.CacheWrite
		t.spend.add(t.spent)
	case e.Kind == audit.DNSQuery, e.Kind == audit.HTTPRequest, e.Kind == audit.NetConnect && e.Protocol != "unix" && e.Op != "publish":
		t.addContact(e)
	}
}

func (t *tally) addHost(name string) *hostUse {
	t.hosts[name] = &hostUse{Host: name, Ports: []uint16{}, Rules: []string{}}
	return t.hosts[name]
}

func (t *tally) addContact(e audit.Event) {
	endpoint, _, _ := why.Endpoint(e)
	name, blocked := cmp.Or(endpoint.Host, e.Target), e.Verdict == audit.Blocked
	host := t.hosts[name]
	if host == nil {
		// Refused names cost a workload nothing, and must not crowd out those it reached.
		if t.room[blocked] == maxHosts {
			t.hostsCut = true
			return
		}
		host = t.addHost(name)
		t.room[blocked]++
	}
	host.Ports, host.Rules = note(host.Ports, endpoint.Port), note(host.Rules, e.Rule)
	host.Sent, host.Received, host.Last = host.Sent+e.Sent, host.Received+e.Bytes, e.Time
	switch {
	case blocked:
		host.Blocked, host.Reason = host.Blocked+e.Times(), e.Reason
		t.explain(host, e)
	case e.Kind == audit.DNSQuery:
		host.Lookups += e.Times()
	case e.Kind == audit.HTTPRequest:
		host.Requests += e.Times()
	case e.Op != "close":
		host.Connections += e.Times()
	}
}

// note adds a value to a short list of different ones.
func note[T comparable](list []T, value T) []T {
	var none T
	if value == none || len(list) == maxRules || slices.Contains(list, value) {
		return list
	}
	return append(list, value)
}

// withTally brings a run's tally up to date, and lets use read it.
func (h *handler) withTally(ctx context.Context, run *store.Run, use func(*tally)) error {
	t := h.tallies.of(run)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.hosts == nil {
		t.hosts, t.room, t.explainer = map[string]*hostUse{}, map[bool]int{}, explainerOf(run)
	}
	err := h.advance(ctx, &t.at, run, func(e audit.Event, _ int) bool { t.add(e); return true })
	if err == nil {
		use(t)
	}
	return err
}

type activityView struct {
	Blocked  int64     `json:"blocked"`
	Alerts   int64     `json:"alerts"`
	Hosts    []hostUse `json:"hosts"`
	HostsCut bool      `json:"hosts_cut"`
	Samples  []point   `json:"samples"`
	Spend    []point   `json:"spend"`
}

func (h *handler) activity(c *call, run *store.Run) error {
	var view activityView
	err := h.withTally(c.Context(), run, func(t *tally) {
		view = activityView{
			Blocked: t.blocked, Alerts: t.alerts, Hosts: []hostUse{}, HostsCut: t.hostsCut,
			Samples: append([]point{}, t.samples.points...), Spend: append([]point{}, t.spend.points...),
		}
		for _, name := range slices.Sorted(maps.Keys(t.hosts)) {
			view.Hosts = append(view.Hosts, t.hosts[name].shown())
		}
	})
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, view)
}
