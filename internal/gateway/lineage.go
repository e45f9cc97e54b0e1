package gateway

import (
	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/dns"
)

// Lineage keeps true what a sandbox's saved memory holds about its gateway.
type Lineage struct {
	// Key is the CA's private key.
	Key []byte
	// Root and Names are from an earlier gateway's Heritage, if there was one.
	Root  []byte
	Names dns.Saved
}

// Heritage returns the CA's certificate and the addresses that were handed out.
// It is for a gateway with a Lineage.
func (g *Gateway) Heritage() (root []byte, names dns.Saved) {
	if root = g.config.Lineage.Root; g.authority != nil {
		root = g.authority.Root().Raw
	}
	return root, g.dns.Names.Save()
}

func (c *Config) newAuthority() (*ca.Authority, error) {
	if c.Lineage == nil {
		return ca.New(c.Now)
	}
	return ca.WithKey(c.Lineage.Key, c.Lineage.Root, c.Now)
}
