package e2b

import (
	"errors"
	"math"
	"net/http"
	"time"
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
	return c.done(s.fleet.SetTimeout(c.Context(), c.sandbox, timeout))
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
			metrics = append(metrics, metric{
				Timestamp: sample.Time.UTC(), TimestampUnix: at, CPUCount: size.CPUs, CPUUsedPct: sample.CPU,
				MemUsed: sample.Memory, MemTotal: size.Memory, DiskUsed: sample.Disk, DiskTotal: size.Disk,
			})
		}
	}
	return reply(c.w, http.StatusOK, metrics)
}
