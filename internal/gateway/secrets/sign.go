package secrets

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/awshost"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/scrub"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud/message"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/sigv4"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const payloadHeader = "X-Amz-Content-Sha256"

// signs reports whether the secret is AWS credentials. Their placeholder stands for the key's id, and is never swapped.
func (s *secret) signs() bool { return len(s.services) > 0 }

// Signing is a request that the sandbox has signed with a placeholder, and that may be signed with the real key.
type Signing struct {
	broker *Broker
	secret *secret
	claim  sigv4.Claim
	host   awshost.Host
	use    audit.Event
	// payload is the body's hash, or what stands for it. It is empty until the body is known.
	payload string
	// sent is what an error may quote of the real signature.
	sent []string
}

// Signing judges the head of a request to a canonical host. It returns nil if the request is not signed with a
// placeholder that is bound there. On an error, whose text is for the workload, req must not be sent.
func (b *Broker) Signing(req *http.Request, host string, port uint16, verifiedTLS bool) (*Signing, error) {
	if b == nil || !slices.ContainsFunc(b.secrets, (*secret).signs) {
		return nil, nil
	}
	claim, err := sigv4.Read(req)
	i := slices.IndexFunc(b.secrets, func(s *secret) bool { return s.signs() && s.placeholder == claim.KeyID && b.bound(s, host, port) })
	if i < 0 {
		return nil, nil // Swap records a placeholder that goes elsewhere
	}
	s, decision := b.secrets[i], b.decide(b.secrets[i], host, port, verifiedTLS)
	g := &Signing{broker: b, secret: s, claim: claim}
	g.use = audit.Event{Kind: audit.SecretUse, Target: host, Secret: s.name, Op: claim.Service, Rule: decision.Rule}
	var isAWS bool
	g.host, isAWS = awshost.Parse(host)
	switch use := &g.use; {
	case decision.Verdict != policy.Allow:
		use.Reason = decision.Reason
	case b.ended(s, use):
	case err != nil:
		use.Reason = err.Error()
	case isAWS && !verifiedTLS:
		use.Reason = "requests to AWS are signed only over TLS"
	case isAWS && g.host.Service != claim.Service:
		// Anyone can have a host there, such as a machine or a load balancer, which would get the session token.
		use.Reason = fmt.Sprintf("the request is signed for %s, and the host is not that service's", claim.Service)
	case !slices.Contains(s.services, claim.Service):
		use.Rule += ".services"
		use.Reason = fmt.Sprintf("it signs only for %s, and the request is for %s", strings.Join(s.services, ", "), claim.Service)
	case req.Method == http.MethodTrace:
		use.Reason = traceReason
	case !claim.Expires.IsZero() && time.Now().After(claim.Expires):
		use.Reason = "the presigned URL has expired"
	default:
		use.Reason = g.readPayload(req)
	}
	if g.use.Reason != "" {
		return nil, b.refuse(g.use)
	}
	return g, nil
}

// readPayload notes how the body is to be signed, or returns why it cannot be.
func (g *Signing) readPayload(req *http.Request) (reason string) {
	stated := req.Header.Get(payloadHeader)
	switch {
	case g.claim.Service == "sts": // its body must be seen
	case stated == "" && g.claim.Service == "s3" && !g.claim.Expires.IsZero():
		g.payload = sigv4.Unsigned
	case stated == "", sigv4.IsHash(stated), stated == sigv4.Unsigned, stated == sigv4.UnsignedChunks,
		stated == sigv4.SignedChunks, stated == sigv4.SignedChunksAndTrailer:
		g.payload = stated
	default:
		return fmt.Sprintf("a body of the kind %.64q cannot be signed", stated)
	}
	return ""
}

// NeedsBody reports whether SetBody must come before Sign.
func (g *Signing) NeedsBody() bool { return g.payload == "" }

// HasSignedChunks reports whether the body will take up to sigv4.MaxChunk of memory as it is sent.
func (g *Signing) HasSignedChunks() bool {
	return g.payload == sigv4.SignedChunks || g.payload == sigv4.SignedChunksAndTrailer
}

// SetBody judges the whole body of req. Its error is as that of Broker.Signing.
func (g *Signing) SetBody(req *http.Request, body []byte) error {
	if g.payload = sigv4.Hash(body); g.claim.Service == "sts" && !asksForIdentity(req, body) {
		g.use.Reason = "of sts, only GetCallerIdentity is signed, since the other calls hand out real credentials"
		return g.broker.refuse(g.use)
	}
	return nil
}

// asksForIdentity reports whether a request is GetCallerIdentity however STS reads it.
func asksForIdentity(req *http.Request, body []byte) bool {
	const maxBody = 256
	if len(body) > maxBody || req.URL.Path != "/" || req.Header["X-Amz-Target"] != nil || req.Header["Content-Encoding"] != nil {
		return false
	}
	form, err := url.ParseQuery(req.URL.RawQuery + "&" + string(body))
	return err == nil && len(form) == 2 &&
		slices.Equal(form["Action"], []string{"GetCallerIdentity"}) && slices.Equal(form["Version"], []string{"2011-06-15"})
}

// Sign puts the real signature on req, whose signed parts must not change afterwards. Its error is as that of Broker.Signing.
func (g *Signing) Sign(req *http.Request) error {
	b := g.broker
	if b.ended(g.secret, &g.use) { // the request may have waited for approval
		return b.refuse(g.use)
	}
	if err := g.sign(req); err != nil {
		g.use.Reason = b.sourceFailed(g.secret, err)
		return b.refuse(g.use)
	}
	g.use.Verdict = audit.Allowed
	b.sink.Record(g.use)
	return nil
}

func (g *Signing) sign(req *http.Request) error {
	login, err := g.secret.cloud.get(req.Context())
	if err != nil {
		return err
	}
	g.claim.Strip(req)
	if g.claim.Service == "s3" || req.Header[payloadHeader] != nil {
		req.Header.Set(payloadHeader, g.payload)
	}
	q := &message.Sign{
		Keys: login.Keys, Service: g.claim.Service, Region: cmp.Or(g.claim.Region, g.host.Region, login.Region), Time: time.Now(),
		Method: req.Method, Host: req.Host, Path: req.URL.EscapedPath(), Query: req.URL.RawQuery,
		Header: g.claim.ToSign(req.Header), PayloadHash: g.payload,
	}
	header, err := g.broker.signer.sign(g.broker.life, q)
	if err != nil {
		return err
	}
	maps.Copy(req.Header, header)
	_, signature, _ := strings.CutLast(req.Header.Get("Authorization"), "Signature=")
	g.sent = []string{login.Keys.ID, login.Keys.Token, signature}
	if g.HasSignedChunks() && req.Body != http.NoBody {
		seed := sigv4.Seed{SecretKey: login.Keys.Secret, Service: q.Service, Region: q.Region, Time: q.Time, Signature: signature}
		req.Body = io.NopCloser(sigv4.Resign(req.Body, seed, g.payload == sigv4.SignedChunksAndTrailer))
	}
	return nil
}

// Echoes masks what AWS's errors quote of a signed request. S3 also lists its bytes, in hex with spaces.
func (g *Signing) Echoes() *scrub.Set {
	echoes := new(scrub.Set)
	for _, value := range g.sent {
		if len(value) >= minCloudKey {
			echoes.Add(value)
			echoes.Add(fmt.Sprintf("% x", value))
		}
	}
	return echoes
}

// ServesObjects reports whether a host is S3 or stands for it, and has no secret but AWS's. Its
// successful replies are then stored files, and repeat nothing of the request.
func (b *Broker) ServesObjects(host string, port uint16) bool {
	named, isAWS := awshost.Parse(host)
	if b == nil || isAWS && named.Service != "s3" {
		return false
	}
	return !slices.ContainsFunc(slices.Concat(b.secrets, b.fromFiles()), func(s *secret) bool {
		return b.bound(s, host, port) && !slices.Contains(s.services, "s3")
	})
}
