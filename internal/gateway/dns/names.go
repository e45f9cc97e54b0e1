package dns

import (
	"errors"
	"net/netip"
	"sync"
)

// Pool is where synthetic addresses come from: the half of the benchmarking
// range of RFC 2544 that the link does not use.
var Pool = netip.MustParsePrefix("198.19.0.0/16")

// MaxNames is how many names keep their address. Beyond it the oldest loses
// its address, and gets another at its next lookup.
const MaxNames = 16384

// Names gives each name a synthetic address. The zero value is ready for use.
type Names struct {
	mu     sync.Mutex
	byName map[string]netip.Addr
	byAddr map[netip.Addr]string
	// The addresses in use run from oldest to newest, round the pool. It is
	// four times MaxNames, so a stale address is long dead before it is reused.
	oldest, newest netip.Addr
}

// Address returns the address of name, giving it one if it has none.
func (n *Names) Address(name string) netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	if addr, ok := n.byName[name]; ok {
		return addr
	}
	if n.byName == nil {
		n.byName, n.byAddr = map[string]netip.Addr{}, map[netip.Addr]string{}
		n.oldest, n.newest = after(Pool.Addr()), Pool.Addr()
	}
	if len(n.byName) == MaxNames {
		delete(n.byName, n.byAddr[n.oldest])
		delete(n.byAddr, n.oldest)
		n.oldest = after(n.oldest)
	}
	n.newest = after(n.newest)
	n.byName[name], n.byAddr[n.newest] = n.newest, name
	return n.newest
}

// Name returns the name that has addr.
func (n *Names) Name(addr netip.Addr) (string, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	name, ok := n.byAddr[addr]
	return name, ok
}

// Saved is the names that have addresses, which follow one another from First.
type Saved struct {
	First netip.Addr `json:"first"`
	Names []string   `json:"names"`
}

// Save returns the names, oldest first.
func (n *Names) Save() Saved {
	n.mu.Lock()
	defer n.mu.Unlock()
	saved := Saved{First: n.oldest}
	for addr := n.oldest; len(saved.Names) < len(n.byAddr); addr = after(addr) {
		saved.Names = append(saved.Names, n.byAddr[addr])
	}
	return saved
}

// Load gives names the addresses that they had. It comes before any other use.
func (n *Names) Load(saved Saved) error {
	if len(saved.Names) == 0 {
		return nil
	}
	byName, byAddr := map[string]netip.Addr{}, map[netip.Addr]string{}
	var newest netip.Addr
	next := saved.First
	for _, name := range saved.Names[:min(len(saved.Names), MaxNames)] {
		byName[name], byAddr[next] = next, name
		newest, next = next, after(next)
	}
	if len(byName) != len(saved.Names) || !Pool.Contains(saved.First) {
		return errors.New("the saved DNS answers are damaged")
	}
	n.byName, n.byAddr, n.oldest, n.newest = byName, byAddr, saved.First, newest
	return nil
}

func after(addr netip.Addr) netip.Addr {
	if next := addr.Next(); Pool.Contains(next) {
		return next
	}
	return Pool.Addr().Next()
}
