package secrets

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxSwaps bounds how often one placeholder is swapped in a request, so that a
// workload cannot have a small head blown up into a huge one.
const maxSwaps = 16

const traceReason = "TRACE asks the server to send the secret back"

// Bound reports whether a secret may be sent to a host, whose replies must
// then be scrubbed.
func (b *Broker) Bound(host string, port uint16) bool {
	return b != nil && slices.ContainsFunc(slices.Concat(b.secrets, b.fromFiles()), func(s *secret) bool { return b.bound(s, host, port) })
}

func (b *Broker) bound(s *secret, host string, port uint16) bool {
	return b.decide(s, host, port, true).Verdict == policy.Allow
}

// Swap puts real values in place of placeholders in the headers and query of
// req, which is bound for a canonical host. A placeholder that is not for that
// host stays as it is, and is recorded. On an error, whose text is for the
// workload, req must not be sent.
func (b *Broker) Swap(req *http.Request, host string, port uint16, verifiedTLS bool) error {
	if b == nil {
		return nil
	}
	if err := b.checkAccount(req, host, port); err != nil {
		return err
	}
	var found []string
	rewrite(req, func(text string, _ bool) string {
		if strings.Contains(text, Mark) {
			found = append(found, text)
		}
		return text
	})
	if len(found) == 0 {
		return nil
	}
	carried := strings.Join(found, "\n")
	var inHeader, inQuery []string
	var uses []audit.Event
	known := b.secrets
	if strings.Contains(carried, credential.FileMark) {
		known = slices.Concat(known, b.fromFiles())
		if !slices.ContainsFunc(known[len(b.secrets):], func(s *secret) bool { return strings.Contains(carried, s.placeholder) }) {
			b.searchAgain()
		}
	}
	for _, s := range known {
		count := strings.Count(carried, s.placeholder)
		if count == 0 {
			continue
		}
		decision := b.decide(s, host, port, verifiedTLS)
		use := audit.Event{
			Kind: audit.SecretUse, Verdict: audit.Blocked, Target: host, Secret: s.name, Rule: decision.Rule, Reason: decision.Reason,
		}
		if !b.bound(s, host, port) {
			b.sink.Record(use)
			continue
		}
		if s.signs() {
			continue
		}
		value := ""
		switch {
		case decision.Verdict != policy.Allow, b.ended(s, &use):
		case s.isGoogle() && !onlyAsBearer(req, s, count):
			use.Reason = "a Google token is sent only as the bearer token in Authorization"
		case count > maxSwaps:
			use.Reason = fmt.Sprintf("the request contains the placeholder more than %d times", maxSwaps)
		case req.Method == http.MethodTrace:
			use.Reason = traceReason
		default:
			var err error
			if value, err = s.source.value(req.Context()); err != nil {
				use.Reason = b.sourceFailed(s, err)
			}
		}
		if value == "" {
			return b.refuse(use)
		}
		inHeader = append(inHeader, s.placeholder, value)
		inQuery = append(inQuery, s.placeholder, url.QueryEscape(value))
		use.Verdict, use.Reason = audit.Allowed, ""
		uses = append(uses, use)
	}
	headers, query := strings.NewReplacer(inHeader...), strings.NewReplacer(inQuery...)
	rewrite(req, func(text string, isQuery bool) string {
		if isQuery {
			return query.Replace(text)
		}
		return headers.Replace(text)
	})
	for _, values := range req.Header {
		if slices.ContainsFunc(values, func(v string) bool { return !httpguts.ValidHeaderFieldValue(v) }) {
			return fmt.Errorf("a secret contains a line break or control character, which a header cannot carry")
		}
	}
	for _, use := range uses {
		b.sink.Record(use)
	}
	return nil
}

// ended reports whether the placeholder no longer works, and then says why in use.
func (b *Broker) ended(s *secret, use *audit.Event) bool {
	switch {
	case b.revoked.Load():
		use.Reason = "the secret has been revoked"
	case !s.alive():
		use.Rule, use.Reason = use.Rule+".ttl", "the placeholder has expired"
	default:
		return false
	}
	return true
}

// sourceFailed returns what the workload is told. The cause is about the host, so it goes in an alert.
func (b *Broker) sourceFailed(s *secret, err error) string {
	b.alert("secret", s.name, err)
	if busy, ok := errors.AsType[*busyError](err); ok {
		return busy.Error()
	}
	return "the secret's source failed; the user can see why with `glassroom log --kind alert`"
}

// refuse records use as blocked, and returns the error for the workload.
func (b *Broker) refuse(use audit.Event) error {
	use.Verdict = audit.Blocked
	b.sink.Record(use)
	return fmt.Errorf("%s cannot be used: %s", use.Secret, use.Reason)
}

// rewrite passes each text that may carry a credential through change. What
// does not change keeps its exact spelling.
func rewrite(req *http.Request, change func(text string, isQuery bool) string) {
	req.URL.RawQuery = change(req.URL.RawQuery, true)
	for _, values := range req.Header {
		for i, value := range values {
			pair, isBasic := basicPair(value)
			if !isBasic {
				values[i] = change(value, false)
			} else if changed := change(pair, false); changed != pair {
				values[i] = "Basic " + base64.StdEncoding.EncodeToString([]byte(changed))
			}
		}
	}
}

// basicPair decodes the user:password of a Basic credential.
func basicPair(value string) (string, bool) {
	scheme, encoded, _ := strings.Cut(value, " ")
	// Some APIs take a bare key after "Basic".
	if !strings.EqualFold(scheme, "Basic") || strings.Contains(encoded, Mark) {
		return "", false
	}
	pair, err := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, " ="))
	return string(pair), err == nil
}
