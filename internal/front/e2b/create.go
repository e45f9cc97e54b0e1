package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/http/httpguts"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/egress"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// seconds is a timeout as clients send it.
type seconds struct {
	Timeout *int64 `json:"timeout"`
}

func (s seconds) duration() (time.Duration, error) {
	if s.Timeout == nil {
		return fleet.DefaultTimeout, nil
	}
	if most := int64(maxTimeout / time.Second); *s.Timeout < 0 || *s.Timeout > most {
		return 0, badRequest("timeout must be from 0 to %d seconds", most)
	}
	return time.Duration(*s.Timeout) * time.Second, nil
}

// egressOptions is the part of the network options that can be replaced later.
type egressOptions struct {
	egress.Options
	EgressProxy *struct{} `json:"egressProxy,omitempty"`
}

func (o egressOptions) check() error {
	if o.EgressProxy != nil {
		return unsupported("network.egressProxy is not supported; " +
			"set HTTPS_PROXY or ALL_PROXY for the server, and every sandbox's traffic goes through it")
	}
	return nil
}

type network struct {
	egressOptions
	AllowPublicTraffic *bool  `json:"allowPublicTraffic"`
	MaskRequestHost    string `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []int  `json:"httpsPorts,omitempty"`
}

func (n network) check() error {
	if !httpguts.ValidHostHeader(strings.ReplaceAll(n.MaskRequestHost, portVariable, "1")) || len(n.MaskRequestHost) > 300 {
		return badRequest("network.maskRequestHost is not a host, such as localhost:%s", portVariable)
	}
	refused := func(port int) bool { return !validPort(port) || control.IsDaemonPort(port) }
	if len(n.HTTPSPorts) > 256 || slices.ContainsFunc(n.HTTPSPorts, refused) {
		return badRequest("network.httpsPorts takes up to 256 ports, other than %d and %d", control.DaemonPort, control.InterpreterPort)
	}
	return n.egressOptions.check()
}

type newSandbox struct {
	seconds
	TemplateID      string                 `json:"templateID"`
	Metadata        map[string]string      `json:"metadata"`
	EnvVars         map[string]string      `json:"envVars"`
	Internet        *bool                  `json:"allow_internet_access"`
	Network         network                `json:"network"`
	AutoPause       bool                   `json:"autoPause"`
	AutoPauseMemory *bool                  `json:"autoPauseMemory"`
	AutoResume      struct{ Enabled bool } `json:"autoResume"`

	MCP          *struct{}                                   `json:"mcp"`
	IAM          struct{ Tokens map[string]json.RawMessage } `json:"iam"`
	VolumeMounts []mount                                     `json:"volumeMounts"`
}

func isFalse(b *bool) bool { return b != nil && !*b }

func (n newSandbox) settings() (fleet.Settings, error) {
	timeout, err := n.duration()
	labels := 0
	for name, value := range n.Metadata {
		labels += len(name) + len(value)
	}
	for name, value := range n.EnvVars {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			err = badRequest("envVars: %.100q is not a variable's name, or its value has a NUL byte", name)
		}
	}
	switch {
	case n.MCP != nil:
		err = unsupported("E2B's MCP gateway is not supported; `glassroom mcp wrap` runs an MCP server in a sandbox")
	case len(n.IAM.Tokens) > 0:
		err = unsupported("workload identity (iam) is not supported; store a secret, and set a header to it in network.rules")
	case n.AutoResume.Enabled && isFalse(n.AutoPauseMemory):
		err = badRequest("autoResume needs autoPauseMemory, as traffic cannot wake a sandbox without its processes")
	case labels > maxMetadata:
		err = badRequest("metadata may have %d KiB", maxMetadata>>10)
	}
	var mounts []fleet.Mount
	for _, m := range n.VolumeMounts {
		mounts = append(mounts, fleet.Mount{Name: m.Name, Path: m.Path})
	}
	return fleet.Settings{
		TemplateID: cmp.Or(n.TemplateID, templates.Base), Timeout: timeout, Metadata: n.Metadata, Env: n.EnvVars,
		AutoPause: n.AutoPause, AutoPauseFilesOnly: isFalse(n.AutoPauseMemory), AutoResume: n.AutoResume.Enabled,
		Internet: n.Internet, Egress: n.Network.Options,
		Private: isFalse(n.Network.AllowPublicTraffic), MaskHost: n.Network.MaskRequestHost, HTTPSPorts: n.Network.HTTPSPorts,
		Mounts: mounts,
	}, errors.Join(err, n.Network.check())
}

func (s *Server) create(c *call, body newSandbox) error {
	settings, err := body.settings()
	if err != nil {
		return err
	}
	idempotencyKey := c.Header.Get("Idempotency-Key")
	if len(idempotencyKey) > 255 {
		return badRequest("Idempotency-Key may have 255 characters")
	}
	timer := prometheus.NewTimer(s.metrics.creates)
	info, err := s.fleet.Create(c.Context(), c.key, settings, idempotencyKey)
	if err != nil {
		return err
	}
	timer.ObserveDuration()
	return reply(c.w, http.StatusCreated, s.handleOf(info))
}
