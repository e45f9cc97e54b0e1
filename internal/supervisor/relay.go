package supervisor

import (
	"context"
	"errors"
	"io"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/relay"
)

// planRelay refuses a policy whose rules for tools nothing would enforce.
func (s *Sandbox) planRelay() error {
	if s.config.Relayed {
		between, err := relay.New(s.policy)
		s.relay.Store(between)
		return err
	}
	if s.policy.Tools.Restricted() {
		const advice = "only `glassroom mcp` enforces this; start an MCP server with `glassroom mcp wrap`, or use a policy without it"
		return errclass.Unsupported("%w", s.policy.Fault("tools", advice))
	}
	return nil
}

// RelayMCP passes one MCP conversation through this run's rules, approvals and record.
func (s *Sandbox) RelayMCP(ctx context.Context, client, server io.ReadWriter) error {
	between := s.relay.Swap(nil)
	if between == nil {
		return errors.New("RelayMCP needs Config.Relayed, and can be called once")
	}
	guards := relay.Guards{Events: s.events, Approver: s.broker.approver, Screen: s.broker.screen, Secrets: s.broker.secrets.Scrubber()}
	return between.Run(ctx, guards, relay.Stream{Reader: client, Writer: client}, relay.Stream{Reader: server, Writer: server})
}
