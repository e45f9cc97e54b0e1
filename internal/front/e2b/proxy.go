package e2b

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// portVariable stands for the port in maskRequestHost.
const portVariable = "${PORT}"

// buffers lets answers reuse their copy buffers.
type buffers struct{ pool sync.Pool }

type buffer [32 << 10]byte

func (b *buffers) Get() []byte {
	if used, ok := b.pool.Get().(*buffer); ok {
		return used[:]
	}
	return new(buffer)[:]
}

func (b *buffers) Put(used []byte) { b.pool.Put((*buffer)(used)) }

// portError is what E2B answers for a sandbox's own port. Programs compare its message, so the cause is beside it.
type portError struct {
	refusal.Error
	SandboxID string `json:"sandboxId"`
	Port      int    `json:"port"`
	Reason    string `json:"reason"`
}

func (s *Server) serveTraffic(w http.ResponseWriter, r *http.Request, to target) {
	err, message := s.proxy(w, r, to), ""
	switch {
	case control.IsDaemonPort(to.port):
	case errors.Is(err, errNotRunning):
		message = "The sandbox was not found"
	case fleet.IsPortClosed(err, to.port):
		message = "The sandbox is running but port is not open"
	}
	if message == "" {
		s.fail(w, r, err)
		return
	}
	refused := refusal.Error{Code: http.StatusBadGateway, Message: message}
	_ = reply(w, refused.Code, portError{refused, to.id, to.port, s.explain(r, err).Message})
}

// proxy takes a request to a sandbox's port, and streams back the answer.
func (s *Server) proxy(w http.ResponseWriter, r *http.Request, to target) (err error) {
	sandbox, err := s.authorize(r, to)
	if err != nil {
		return err
	}
	limit := int64(maxUpload)
	if control.IsDaemonPort(to.port) && r.URL.Path != filesPath && !strings.HasSuffix(r.URL.Path, "/StreamInput") {
		limit = maxCallBody
	}
	counted := trafficKey{sandbox.Info().ID, control.IsDaemonPort(to.port)}
	defer s.traffic.add(counted, -1)
	switch {
	case s.traffic.add(counted, 1) > maxSandboxRequests:
		return refusal.New(http.StatusTooManyRequests, "the sandbox has %d requests under way already", maxSandboxRequests)
	case r.ContentLength > limit:
		return tooLarge(limit)
	case s.draining.Load():
		return fleet.ErrShuttingDown
	}
	run, err := s.fleet.Ports(r.Context(), sandbox)
	if err != nil {
		return asBadGateway(err)
	}
	r.Body = http.MaxBytesReader(w, r.Body, limit)
	if r.ContentLength < 0 || !control.IsDaemonPort(to.port) {
		_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	}
	info := sandbox.Info()
	reverse := httputil.ReverseProxy{
		Transport:  run,
		BufferPool: &s.buffers,
		Rewrite:    func(p *httputil.ProxyRequest) { s.rewrite(p, to, info) },
		ModifyResponse: func(resp *http.Response) error {
			reportEndInStream(resp, to.port, func() error { return whyEnded(r.Context(), run, endDelay) })
			return sanitize(resp, to)
		},
		ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) {
			_, over := errors.AsType[*http.MaxBytesError](cause)
			refused, isRefusal := errors.AsType[*refusal.Error](cause)
			wait := time.Duration(0)
			if control.IsDaemonPort(to.port) && !over {
				wait = endDelay // these ports fail only with their sandbox
			}
			switch ended := whyEnded(r.Context(), run, wait); {
			case over:
				err = tooLarge(limit)
			case ended != nil:
				err = asBadGateway(ended)
			case isRefusal:
				err = refused
			default:
				err = refusal.New(http.StatusBadGateway, "port %d of the sandbox gave no valid HTTP answer", to.port)
			}
		},
	}
	reverse.ServeHTTP(w, r)
	return err
}

// endDelay is how long after a connection broke the end of its sandbox may come to be known.
const endDelay = 2 * time.Second

func whyEnded(ctx context.Context, run fleet.Ports, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return run.WhyEnded(ctx)
}

// rewrite addresses a request to its port, and takes out what is the host's to know.
func (s *Server) rewrite(p *httputil.ProxyRequest, to target, info fleet.Info) {
	port := strconv.Itoa(to.port)
	p.Out.URL.Scheme, p.Out.URL.Host = "http", "localhost:"+port
	p.SetXForwarded()
	p.Out.Header.Del(trafficHeader)
	isCredential := func(value string) bool { return value == info.AccessToken || s.isKey(p.In.Context(), value) }
	for _, name := range []string{accessHeader, "X-Api-Key", "Authorization"} {
		// A program on a port may have its own use for these headers, so only our credentials go.
		if slices.ContainsFunc(p.Out.Header.Values(name), isCredential) {
			p.Out.Header.Del(name)
		}
	}
	if !to.ownOrigin {
		p.Out.Header.Del("Cookie")
	}
	if control.IsDaemonPort(to.port) {
		return
	}
	p.Out.URL.RawQuery = p.In.URL.RawQuery // as it came, even if Go cannot parse it
	if slices.Contains(info.HTTPSPorts, to.port) {
		p.Out.URL.Scheme = "https"
	}
	if info.MaskHost != "" {
		p.Out.Host = strings.ReplaceAll(info.MaskHost, portVariable, port)
	}
}

func (s *Server) isKey(ctx context.Context, value string) bool {
	secret := strings.TrimPrefix(value, "Bearer ")
	if !strings.HasPrefix(secret, "e2b_") {
		return false
	}
	_, err := s.fleet.Key(ctx, secret)
	return !errors.Is(err, keys.ErrUnknown)
}

// originHeaders would act on all of the server's origin.
var originHeaders = []string{"Set-Cookie", "Clear-Site-Data", "Service-Worker-Allowed", "Strict-Transport-Security", "Alt-Svc", "Refresh"}

// sanitize keeps an answer from acting on the client, or in the server's origin.
func sanitize(resp *http.Response, to target) error {
	status := resp.StatusCode
	if control.IsDaemonPort(to.port) && (status < 200 || status/100 == 3 && status != http.StatusNotModified) {
		// The SDKs follow redirects, with their headers, to wherever they lead.
		return errors.New("the daemon may not redirect or switch protocols")
	}
	if to.ownOrigin && !control.IsDaemonPort(to.port) {
		return nil
	}
	for _, name := range originHeaders {
		resp.Header.Del(name)
	}
	resp.Header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	resp.Header.Set("X-Content-Type-Options", "nosniff")
	return nil
}
