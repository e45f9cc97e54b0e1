package web

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"sync"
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
	mu             sync.Mutex
	at             place
	hosts          map[string]*hostUse
	room           map[bool]int // hosts taken in, by whether they were first blocked
	hostsCut       bool
	blocked        int64
	alerts         int64
	samples, spend series
	spent          point
}

func (t *tally) add(e audit.Event) {
	if e.Verdict == audit.Blocked && e.Kind != audit.Alert {
		t.blocked += e.Times()
	}
	switch {
	case e.Kind == audit.Alert && !e.Repeat:
		t.alerts++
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
		host = &hostUse{Host: name, Ports: []uint16{}, Rules: []string{}}
		t.hosts[name] = host
		t.room[blocked]++
	}
	host.Ports, host.Rules = note(host.Ports, endpoint.Port), note(host.Rules, e.Rule)
	host.Sent, host.Received, host.Last = host.Sent+e.Sent, host.Received+e.Bytes, e.Time
	switch {
	case blocked:
		host.Blocked += e.Times()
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

// tallies keeps those of the runs being watched, so that each poll reads only what is new.
type tallies struct {
	mu    sync.Mutex
	byRun map[string]*tally
}

func (ts *tallies) of(run *store.Run) *tally {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	key := run.ID + run.Info().Started.String() // an id can come again after rm
	if ts.byRun[key] == nil {
		if ts.byRun == nil || len(ts.byRun) == maxTallies {
			ts.byRun = map[string]*tally{}
		}
		ts.byRun[key] = &tally{hosts: map[string]*hostUse{}, room: map[bool]int{}}
	}
	return ts.byRun[key]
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
	t := h.tallies.of(run)
	t.mu.Lock()
	err := h.advance(c.Context(), &t.at, run, func(e audit.Event, _ int) bool { t.add(e); return true })
	view := activityView{
		Blocked: t.blocked, Alerts: t.alerts, Hosts: []hostUse{}, HostsCut: t.hostsCut,
		Samples: append([]point{}, t.samples.points...), Spend: append([]point{}, t.spend.points...),
	}
	for _, name := range slices.Sorted(maps.Keys(t.hosts)) {
		view.Hosts = append(view.Hosts, *t.hosts[name])
	}
	t.mu.Unlock()
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, view)
}
