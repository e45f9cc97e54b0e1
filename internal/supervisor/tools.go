package supervisor

import "github.com/glassroom-sandbox/glassroom/internal/gateway/relay"

// ToolGuards lets an MCP relay record, ask and guard as a part of this run.
func (s *Sandbox) ToolGuards() relay.Guards {
	return relay.Guards{Events: s.events, Approver: s.broker.approver, Screen: s.broker.screen, Secrets: s.broker.secrets.Scrubber()}
}
