package secrets

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// Stored is the secrets that a server keeps for its client, who has bound some of them to hosts.
type Stored interface {
	// StoredFor returns the names of those that may be sent to a host, by their placeholders.
	StoredFor(host string) map[string]string
	// StoredValue returns a secret's value as it is now, or "" if there is no such secret.
	StoredValue(name string) (string, error)
}

const storedRule = "request.network"

// HasStored reports whether a stored secret is bound to a host. stored may be nil.
func HasStored(stored Stored, host string) bool {
	return stored != nil && len(stored.StoredFor(host)) > 0
}

// SwapStored is Swap for stored secrets, which go only into headers. stored may be nil.
func (b *Broker) SwapStored(req *http.Request, stored Stored, host string, verifiedTLS bool) error {
	if !HasStored(stored, host) {
		return nil
	}
	if b == nil {
		return errors.New("this sandbox cannot use stored secrets")
	}
	var carried strings.Builder
	rewrite(req, func(text string, isQuery bool) string {
		if !isQuery {
			carried.WriteString(text + "\n")
		}
		return text
	})
	var pairs []string
	var uses []audit.Event
	for placeholder, name := range stored.StoredFor(host) {
		count := strings.Count(carried.String(), placeholder)
		if count == 0 {
			continue
		}
		use := audit.Event{Kind: audit.SecretUse, Verdict: audit.Allowed, Target: host, Secret: name, Rule: storedRule}
		value := ""
		switch {
		case b.ended(&secret{}, &use):
		case !verifiedTLS:
			use.Reason = "the secret is sent only over TLS"
		case count > maxSwaps:
			use.Reason = fmt.Sprintf("the request contains the placeholder more than %d times", maxSwaps)
		case req.Method == http.MethodTrace:
			use.Reason = traceReason
		default:
			value, use.Reason = b.readStored(stored, name)
		}
		if value == "" {
			return b.refuse(use)
		}
		pairs, uses = append(pairs, placeholder, value), append(uses, use)
	}
	values := strings.NewReplacer(pairs...)
	rewrite(req, func(text string, isQuery bool) string {
		if isQuery {
			return text
		}
		return values.Replace(text)
	})
	for _, use := range uses {
		b.sink.Record(use)
	}
	return nil
}

// readStored returns a value that is masked from now on, or else what the workload is told.
func (b *Broker) readStored(stored Stored, name string) (value, reason string) {
	value, err := stored.StoredValue(name)
	if err == nil && value == "" {
		return "", "no stored secret has that name"
	}
	if err == nil {
		err = b.learn(value)
	}
	if err != nil {
		return "", b.sourceFailed(&secret{name: name}, err)
	}
	return value, ""
}
