package proxy

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/schema"
)

// maxLearned is how many facts are sure to be remembered.
const maxLearned = 50_000

// learned is what replies have said that later requests are judged by. It
// forgets the oldest facts, which can only cause refusals.
type learned struct {
	mu          sync.Mutex
	recent, old map[[sha256.Size]byte]bool
}

func factKey(parts []string) [sha256.Size]byte { return sha256.Sum256(fmt.Appendf(nil, "%q", parts)) }

func (l *learned) add(fact ...string) {
	key := factKey(fact)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.recent == nil || len(l.recent) >= maxLearned {
		l.old, l.recent = l.recent, map[[sha256.Size]byte]bool{}
	}
	l.recent[key] = true
}

func (l *learned) has(fact ...string) bool {
	key := factKey(fact)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.recent[key] || l.old[key]
}

// learnFromBody reads the start of a reply before the client can act on it.
func (x *exchange) learnFromBody(resp *http.Response) error {
	if x.learn == nil || resp.StatusCode != http.StatusOK || !strings.Contains(resp.Header.Get("Content-Type"), "json") {
		return nil
	}
	start, err := x.readToMemory(resp.Body, schema.MaxBody)
	if err != nil {
		return err
	}
	x.learn(start)
	resp.Body = io.NopCloser(io.MultiReader(bytes.NewReader(start), resp.Body))
	return nil
}
