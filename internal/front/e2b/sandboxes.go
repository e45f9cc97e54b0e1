package e2b

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

func (s *Server) describe(c *call) error {
	return reply(c.w, http.StatusOK, s.detailOf(c.sandbox.Info()))
}

func (s *Server) kill(c *call) error {
	return c.done(c.sandbox.Kill(c.Context(), "killed by its client"))
}

type connectOptions struct {
	seconds
	Memory *bool `json:"memory"`
}

func (s *Server) connect(c *call, body connectOptions) error {
	timeout, err := body.duration()
	if err != nil {
		return err
	}
	resumed, err := s.fleet.Connect(c.Context(), c.key, c.sandbox, timeout, isFalse(body.Memory))
	if err != nil {
		return err
	}
	status := http.StatusOK
	if resumed {
		status = http.StatusCreated
	}
	return reply(c.w, status, s.handleOf(c.sandbox.Info()))
}

func (s *Server) setTimeout(c *call, body seconds) error {
	timeout, err := body.duration()
	if err != nil {
		return err
	}
	if body.Timeout == nil {
		return badRequest("timeout is missing")
	}
	return c.done(s.fleet.SetTimeout(c.Context(), c.sandbox, timeout, false))
}

type refreshOptions struct {
	Duration *int64 `json:"duration"`
}

// refresh keeps a sandbox for at least a while longer.
func (s *Server) refresh(c *call, body refreshOptions) error {
	const least = 15 * time.Second
	timeout, err := seconds{cmp.Or(body.Duration, new(int64))}.duration()
	if err != nil {
		return err
	}
	return c.done(s.fleet.SetTimeout(c.Context(), c.sandbox, max(timeout, least), true))
}

type networkUpdate struct {
	egressOptions
	Internet *bool `json:"allow_internet_access"`
}

func (s *Server) setNetwork(c *call, body networkUpdate) error {
	if err := body.check(); err != nil {
		return err
	}
	return c.done(s.fleet.SetEgress(c.Context(), c.sandbox, body.Options, body.Internet))
}

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	// MemCache is zero: the host cannot tell a sandbox's cache from its other memory.
	MemCache  int64 `json:"memCache"`
	DiskUsed  int64 `json:"diskUsed"`
	DiskTotal int64 `json:"diskTotal"`
}

func (s *Server) sandboxMetrics(c *call) error {
	start, startErr := number(c, "start", 0, 0, math.MaxInt64)
	end, endErr := number(c, "end", math.MaxInt64, 0, math.MaxInt64)
	if err := errors.Join(startErr, endErr); err != nil {
		return err
	}
	samples, err := c.sandbox.Samples(c.Context())
	if err != nil {
		return err
	}
	size, metrics := c.sandbox.Info().Size, []metric{}
	for _, sample := range samples {
		// Clients round the bounds to whole seconds, either way.
		if at := sample.Time.Unix(); at+1 >= start && at <= end {
			metrics = append(metrics, metricOf(sample, size))
		}
	}
	return reply(c.w, http.StatusOK, metrics)
}

func metricOf(sample fleet.Sample, size fleet.Size) metric {
	return metric{
		Timestamp: sample.Time.UTC(), TimestampUnix: sample.Time.Unix(), CPUCount: size.CPUs, CPUUsedPct: sample.CPU,
		MemUsed: sample.Memory, MemTotal: size.Memory, DiskUsed: sample.Disk, DiskTotal: size.Disk,
	}
}

// latestMetrics leaves out a sandbox that is not running, or not the key's.
func (s *Server) latestMetrics(c *call) error {
	ids := strings.FieldsFunc(strings.Join(c.URL.Query()["sandbox_ids"], ","), func(r rune) bool { return r == ',' })
	if len(ids) == 0 || len(ids) > maxPage {
		return badRequest("sandbox_ids names from 1 to %d sandboxes, joined by commas", maxPage)
	}
	latest := map[string]metric{}
	for _, id := range ids {
		sandbox, err := s.fleet.Get(c.Context(), c.key, id)
		var samples []fleet.Sample
		if err == nil {
			samples, err = sandbox.Samples(c.Context())
		}
		if err != nil && !refusal.Is(err, http.StatusNotFound) {
			return err
		}
		if len(samples) > 0 {
			latest[id] = metricOf(samples[len(samples)-1], sandbox.Info().Size)
		}
	}
	return reply(c.w, http.StatusOK, struct {
		Sandboxes map[string]metric `json:"sandboxes"`
	}{latest})
}
