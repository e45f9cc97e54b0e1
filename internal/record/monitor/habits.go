package monitor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
)

// How many earlier runs it takes to call a name new, and a figure an outlier.
const (
	runsForNames    = 3
	runsForOutliers = 5
)

// metric indexes the figures of a run. Baselines store them in this order.
type metric int

const (
	denials metric = iota
	upload
	runTime
	cpuTime
	memory
	processes
	metrics
)

func count(n int64) string  { return fmt.Sprint(n) }
func millis(n int64) string { return timeline.Span(time.Duration(n) * time.Millisecond) }

var metricTable = [metrics]struct {
	name string
	// margin is the least excess worth an alert, however steady the runs were.
	margin int64
	// sampled figures are zero in a run too short for a sample.
	sampled bool
	text    func(int64) string
}{
	denials:   {"denials", 10, false, count},
	upload:    {"upload", 256 << 10, false, timeline.Size},
	runTime:   {"run time", 5000, false, millis},
	cpuTime:   {"CPU time", 5000, true, millis},
	memory:    {"memory", 128 << 20, true, timeline.Size},
	processes: {"processes", 64, true, count},
}

// habits compares a run with its baseline.
type habits struct {
	baseline           *Baseline
	hosts, executables novelty
	measures           [metrics]int64
	usual, bound       [metrics]int64 // a zero bound raises no alert
}

// novelty follows one sort of name.
type novelty struct {
	known map[string]bool // nil when a new name would be no surprise
	seen  map[string]bool
}

// newNovelty expects no new names only if at most a third of earlier runs
// brought one. An agent that is given a new task each time never gets there.
func newNovelty(known []string, runs []pastRun, broughtNew func(pastRun) bool) novelty {
	n := novelty{seen: map[string]bool{}}
	surprises := 0
	for _, run := range runs {
		if broughtNew(run) {
			surprises++
		}
	}
	if len(runs) >= runsForNames && 3*surprises < len(runs) && len(known) < maxNames {
		n.known = setOf(known)
	}
	return n
}

func (n *novelty) surprising(name string) bool {
	hash := digest(name, 8)
	if n.seen[hash] || len(n.seen) == maxNames {
		return false
	}
	n.seen[hash] = true
	return n.known != nil && !n.known[hash]
}

func newHabits(b *Baseline) habits {
	if b == nil {
		return habits{}
	}
	past := b.history
	h := habits{
		baseline:    b,
		hosts:       newNovelty(past.Hosts, past.Runs, func(r pastRun) bool { return r.NewHost }),
		executables: newNovelty(past.Executables, past.Runs, func(r pastRun) bool { return r.NewExecutable }),
	}
	for m, about := range metricTable {
		var values []int64
		for _, run := range past.Runs {
			if value := run.Measures[m]; value > 0 || !about.sampled {
				values = append(values, value)
			}
		}
		if len(values) >= runsForOutliers {
			h.usual[m], h.bound[m] = outlierBound(values, about.margin)
		}
	}
	return h
}

// outlierBound returns the median, and the most that is still ordinary. The
// median absolute deviation is not thrown by an earlier outlier, and nine of
// them are about six standard deviations. The other terms cover figures that
// are very steady, or that now and then jump, as with a cold cache.
func outlierBound(values []int64, margin int64) (usual, bound int64) {
	usual = median(values)
	deviations := make([]int64, len(values))
	for i, value := range values {
		deviations[i] = max(value-usual, usual-value)
	}
	return usual, max(usual+9*median(deviations), usual+margin, 3*usual, slices.Max(values)*3/2)
}

func median(values []int64) int64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (h *habits) see(e *audit.Event) (alerts []audit.Event) {
	if h.baseline == nil {
		return nil
	}
	novel := func(sort, target string) {
		alerts = append(alerts, audit.Event{
			Kind: audit.Alert, Op: sort, Target: target, Rule: "alerts.baseline", PID: e.PID,
			Reason: "no earlier run of this command and policy used it",
		})
	}
	switch e.Kind {
	case audit.DNSQuery, audit.NetConnect, audit.HTTPRequest:
		host := e.Target
		if to, ok := destinationOf(host); ok {
			host = to.host
		}
		if h.hosts.surprising(host) {
			novel(AlertHost, host)
		}
		alerts = append(alerts, h.measure(upload, h.measures[upload]+e.Sent)...)
	case audit.ProcessExec:
		if (e.Outcome != audit.Failed || e.Verdict == audit.Blocked) && h.executables.surprising(steadyName(e.Target)) {
			novel(AlertExecutable, e.Target)
		}
	case audit.Usage:
		r := e.Resources
		alerts = slices.Concat(h.measure(cpuTime, r.CPUMillis), h.measure(memory, r.Memory), h.measure(processes, r.Processes))
	}
	if e.Verdict == audit.Blocked && e.Kind != audit.Approval {
		alerts = append(alerts, h.measure(denials, h.measures[denials]+e.Times())...)
	}
	return alerts
}

// measure keeps a figure's peak, and raises an alert when it first passes its bound.
func (h *habits) measure(m metric, value int64) []audit.Event {
	h.measures[m] = max(h.measures[m], value)
	if h.bound[m] == 0 || value <= h.bound[m] {
		return nil
	}
	h.bound[m] = 0
	about := metricTable[m]
	return []audit.Event{{
		Kind: audit.Alert, Op: AlertOutlier, Target: about.name, Rule: "alerts.baseline",
		Reason: fmt.Sprintf("reached %s, where earlier runs had about %s", about.text(value), about.text(h.usual[m])),
	}}
}

// steadyName leaves out of a path what builds make up anew each time: the
// folders under a scratch folder, and long numbers and hashes.
func steadyName(exe string) string {
	for _, scratch := range []string{"/tmp/", "/var/tmp/", "/dev/shm/"} {
		if strings.HasPrefix(exe, scratch) {
			exe = scratch + exe[strings.LastIndexByte(exe, '/')+1:]
		}
	}
	var steady strings.Builder
	for exe != "" {
		hex := len(exe) - len(strings.TrimLeft(exe, "0123456789abcdef"))
		if hex >= 6 && strings.ContainsAny(exe[:hex], "0123456789") {
			steady.WriteByte('#')
		} else {
			hex = max(hex, 1)
			steady.WriteString(exe[:hex])
		}
		exe = exe[hex:]
	}
	return steady.String()
}

func (h *habits) save() error {
	if h.baseline == nil {
		return nil
	}
	names := func(n novelty) []string { return slices.Sorted(maps.Keys(n.seen)) }
	if err := h.baseline.add(names(h.hosts), names(h.executables), h.measures); err != nil {
		return fmt.Errorf("save the baseline: %w", err)
	}
	return nil
}
