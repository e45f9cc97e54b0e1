package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"golang.org/x/net/http/httpproxy"

	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
)

// Registry finds an image in its registry, with the caller's credentials and proxy. via, unless it is nil, makes the requests.
func Registry(ctx context.Context, ref name.Reference, caller identity.Caller, via http.RoundTripper) (*Image, error) {
	repo := ref.Context()
	auth, err := credentials(ctx, repo, caller)
	if err != nil {
		return nil, err
	}
	if via == nil {
		via = newTransport(caller)
	}
	retrying := transport.NewRetry(encryptedOnly{via},
		transport.WithRetryBackoff(remote.Backoff{Duration: 300 * time.Millisecond, Factor: 3, Steps: 3}),
		transport.WithRetryPredicate(isPassing),
		transport.WithRetryStatusCodes(http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
			http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, nginxClosed, cloudflareTimeout))
	scopes := []string{repo.Scope(transport.PullScope)}
	signedIn, err := transport.NewWithContext(ctx, repo.Registry, auth, transport.NewUserAgent(retrying, "glassroom"), scopes)
	if err != nil {
		return nil, explain(err, repo)
	}
	puller, err := remote.NewPuller(remote.WithTransport(signedIn))
	if err != nil {
		return nil, err
	}
	top, err := puller.Get(ctx, ref)
	if err != nil {
		return nil, explain(err, repo)
	}
	blobs := blobClient{repo, &http.Client{Transport: signedIn, CheckRedirect: checkRedirect}}
	return fetcher(func(ctx context.Context, d v1.Descriptor, offset int64) (io.ReadCloser, int64, error) {
		if d.Digest == top.Digest {
			return io.NopCloser(bytes.NewReader(top.Manifest)), 0, nil
		}
		if !d.MediaType.IsIndex() && !d.MediaType.IsImage() {
			return blobs.open(ctx, d.Digest, offset)
		}
		got, err := puller.Get(ctx, repo.Digest(d.Digest.String()))
		if err != nil {
			return nil, 0, err
		}
		return io.NopCloser(bytes.NewReader(got.Manifest)), 0, nil
	}).image(ctx, top.Descriptor)
}

// Push sends an image to a registry, with the caller's credentials and proxy.
func Push(ctx context.Context, ref name.Reference, img v1.Image, caller identity.Caller) error {
	auth, err := credentials(ctx, ref.Context(), caller)
	if err != nil {
		return err
	}
	via := encryptedOnly{newTransport(caller)}
	if err := remote.Write(ref, img, remote.WithContext(ctx), remote.WithAuth(auth), remote.WithTransport(via)); err != nil {
		return explain(err, ref.Context())
	}
	return nil
}

// Statuses of proxies that stand before registries.
const nginxClosed, cloudflareTimeout = 499, 522

// isPassing reports whether a request that failed so is worth sending again.
func isPassing(err error) bool {
	var passing interface{ Temporary() bool }
	if errors.As(err, &passing) && passing.Temporary() {
		return !errors.Is(err, context.DeadlineExceeded)
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func explain(err error, repo name.Repository) error {
	refusal, ok := errors.AsType[*transport.Error](err)
	switch {
	case !ok:
		return fmt.Errorf("reach %s: %w", repo.RegistryStr(), err)
	case refusal.StatusCode == http.StatusUnauthorized, refusal.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s refused access; check the name, or `docker login %[1]s`", repo.RegistryStr())
	case refusal.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s has no such image; check the name and the tag", repo.RegistryStr())
	}
	return err
}

// silenceTimeout is how long a registry may stay silent.
const silenceTimeout = time.Minute

func newTransport(caller identity.Caller) http.RoundTripper {
	either := func(name string) string { return cmp.Or(caller.Getenv(name), caller.Getenv(strings.ToLower(name))) }
	proxy := (&httpproxy.Config{HTTPSProxy: either("HTTPS_PROXY"), NoProxy: either("NO_PROXY")}).ProxyFunc()
	dialer := net.Dialer{Timeout: 15 * time.Second}
	return &http.Transport{
		Proxy:           func(r *http.Request) (*url.URL, error) { return proxy(r.URL) },
		IdleConnTimeout: 5 * time.Second,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return timeoutConn{conn}, nil
		},
	}
}

type timeoutConn struct{ net.Conn }

func (c timeoutConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(silenceTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// encryptedOnly refuses plain HTTP except on loopback. The library would also
// fall back to it, credentials and all, for any private address.
type encryptedOnly struct{ next http.RoundTripper }

func (t encryptedOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	address, _ := netip.ParseAddr(r.URL.Hostname())
	if r.URL.Scheme != "https" && !address.IsLoopback() && r.URL.Hostname() != "localhost" {
		return nil, errors.New("only a registry on loopback may be used without TLS")
	}
	return t.next.RoundTrip(r)
}
