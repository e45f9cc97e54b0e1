package gateway

import (
	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/dns"
)

// Lineage is what a gateway must share with the one that a sandbox was saved under:
// the sandbox's memory still has that gateway's CA and the addresses that it handed out.
type Lineage struct {
	// Key is the CA's private key.
	Key []byte
	// Root and Names are from an earlier gateway's SaveLineage, if there was one.
	Root  []byte
	Names dns.Saved
}

// SaveLineage returns the CA's certificate and the addresses that were handed out.
// It is for a gateway with a Lineage.
func (g *Gateway) SaveLineage() (root []byte, names dns.Saved) {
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
