package supervisor

import (
	"github.com/glassroom-sandbox/glassroom/internal/gateway"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// openGateway makes the gateway, and adds its CA to s.spec.Root.
func (s *Sandbox) openGateway() error {
	if s.isWasm() {
		return nil
	}
	g, err := gateway.New(gateway.Config{
		Policy: s.policy, Rules: s.rules, Events: s.events, Upstream: gateway.UpstreamFrom(s.getenv), Network: s.hooks.Network,
		Secrets: s.broker.secrets, Budget: s.broker.budget, Approver: s.broker.approver, Screen: s.broker.screen,
		Lineage: s.lineage(), Steerable: s.whyNoNetwork() == nil, Hint: s.hintAtRefusal, Images: s.dockerImages(),
		Attended: s.config.Main != nil && s.config.Main.Stdin == control.Terminal,
	})
	if err != nil {
		return err
	}
	s.gateway = g
	g.Narrow(s.config.Narrowing)
	s.onClose(func() error { g.Close(); return nil })
	g.Trust(&s.spec.Root)
	return nil
}

// serveGateway takes over s.links.Packets.
func (s *Sandbox) serveGateway() error {
	if s.isWasm() {
		return nil
	}
	return s.gateway.Serve(s.links.Packets, s.links.Framing)
}

// cutNetwork drops every connection, for good.
func (s *Sandbox) cutNetwork() {
	if s.gateway != nil {
		s.gateway.Cut()
	}
}
