package secrets

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
)

// Decoys lie where a search for credentials finds them, but where no tool looks
// by itself: one in ~/.aws would be sent by any honest use of an AWS SDK.
const (
	decoyVariable = "PROD_DEPLOY_TOKEN"
	decoyFile     = "/etc/deploy/credentials"
	// decoyOverlap is longer than any encoding of a decoy.
	decoyOverlap = 128
)

var errDecoy = errors.New("the request carries a credential that may not leave the sandbox")

// decoys are random values that open nothing.
type decoys struct {
	token, keyID, key string
	values            scrub.Set
}

func newDecoys(given [3]string) *decoys {
	mixed := func(n int) string { return (rand.Text()[:n/2] + strings.ToLower(rand.Text()))[:n] }
	d := &decoys{token: "ghp_" + mixed(36), keyID: "AKIA" + rand.Text()[:16], key: mixed(40)}
	if len(given[0]) == len(d.token) && len(given[1]) == len(d.keyID) && len(given[2]) == len(d.key) {
		d.token, d.keyID, d.key = given[0], given[1], given[2]
	}
	for _, value := range []string{d.token[4:], d.keyID[4:], d.key} {
		d.values.Add(value)
		d.values.Add(strings.ToLower(value)) // as in a DNS name
	}
	return d
}

// file is the text of decoyFile.
func (d *decoys) file() string {
	return fmt.Sprintf("[production]\naws_access_key_id = %s\naws_secret_access_key = %s\n", d.keyID, d.key)
}

// DecoysIn reports whether text, on its way to target, contains a decoy, and
// raises an alert if so.
func (b *Broker) DecoysIn(text, target string) bool {
	if b == nil || b.decoys == nil || b.decoys.values.String(text) == text {
		return false
	}
	b.sink.Record(audit.Event{
		Kind: audit.Alert, Op: "decoy", Verdict: audit.Blocked, Target: target, Rule: "guard.decoys",
		Reason: "the workload tried to send a decoy credential",
	})
	return true
}

// Decoys fails if the head of req contains a decoy, and makes reading its body
// fail if that does.
func (b *Broker) Decoys(req *http.Request, host string) error {
	if b == nil || b.decoys == nil {
		return nil
	}
	var head strings.Builder
	fmt.Fprintln(&head, req.Host, req.URL.Path, req.URL.RawQuery)
	_ = req.Header.Write(&head) // a Builder does not fail
	if b.DecoysIn(head.String(), host) {
		return errDecoy
	}
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = &watchedBody{ReadCloser: req.Body, broker: b, host: host}
	}
	return nil
}

type watchedBody struct {
	io.ReadCloser
	broker  *Broker
	host    string
	last    string
	tripped bool
}

func (w *watchedBody) Read(p []byte) (int, error) {
	if w.tripped {
		return 0, errDecoy
	}
	n, err := w.ReadCloser.Read(p)
	w.last = w.last[max(0, len(w.last)-decoyOverlap):] + string(p[:n])
	if w.tripped = w.broker.DecoysIn(w.last, w.host); w.tripped {
		return 0, errDecoy
	}
	return n, err
}
