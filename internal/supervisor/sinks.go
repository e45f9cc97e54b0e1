package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/upstream"
	"github.com/glassroom-sandbox/glassroom/internal/record/sinks"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// sinkConfig reaches a policy's sinks as the gateway reaches its hosts: with
// the same roots, through the same proxy.
func sinkConfig(st *store.Store, p *policy.Policy, getenv func(string) string) (sinks.Config, error) {
	config := sinks.Config{Spool: st.SpoolDir()}
	for i, sink := range p.Audit.Sinks {
		var token string
		if name, ok := strings.CutPrefix(sink.Token, "env:"); ok {
			if token = strings.TrimSpace(getenv(name)); token == "" {
				return config, fmt.Errorf("audit.sinks[%d].token: $%s is not set; export it, or remove the key", i, name)
			}
		}
		config.Sinks = append(config.Sinks, sinks.Sink{Type: sink.Type, URL: sink.URL, Token: token})
	}
	if p.Alerts.Webhook != "" {
		config.Sinks = append(config.Sinks, sinks.Sink{Type: sinks.Alerts, URL: p.Alerts.Webhook})
	}
	if len(config.Sinks) == 0 {
		return config, nil
	}
	way := gateway.UpstreamFrom(getenv)
	roots, err := upstream.NewRoots(way.RootFile, p.Network.CA)
	if err != nil {
		return config, err
	}
	config.Roots = roots.Pool
	config.Proxy = way.Proxy.ProxyFunc()
	config.Hostname, _ = os.Hostname() // events can do without
	return config, nil
}

// SendSpool sends all that waits for the sinks of a run's policy.
func SendSpool(ctx context.Context, run *store.Run, getenv func(string) string) error {
	var p policy.Policy
	stored, err := run.Policy()
	if err == nil {
		err = json.Unmarshal(stored, &p)
	}
	if err != nil {
		return fmt.Errorf("reading the policy of run %s: %w", run.ID, err)
	}
	config, err := sinkConfig(run.Store(), &p, getenv)
	if err != nil {
		return err
	}
	if len(config.Sinks) == 0 {
		return fmt.Errorf("run %s has no audit.sinks or alerts.webhook; name a run that has", run.ID)
	}
	return sinks.Drain(ctx, config)
}
