package pod

import (
	"maps"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
)

// storedSecrets are those that the fronts have sent, in whatever order.
type storedSecrets struct {
	mu     sync.Mutex
	values account.SecretValues
}

func (s *storedSecrets) set(sent account.SecretValues) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case sent.Revision > s.values.Revision || sent.Revision == s.values.Revision && s.values.ByName == nil:
		s.values = sent
	case sent.Revision == s.values.Revision: // other network options may name others
		maps.Copy(s.values.ByName, sent.ByName)
	}
}

// get is an egress.Secrets.
func (s *storedSecrets) get(name string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values.ByName[name], nil
}
