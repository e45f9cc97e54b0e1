package e2b

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

const (
	sandboxHeader = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
	accessHeader  = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"
	filesPath     = "/files"
)

// target is the port of a sandbox that a request is for.
type target struct {
	id   string // empty for a signed URL, whose signature tells
	port int    // zero if it is no number
	// ownOrigin says that the request came to the port's own host name, so that
	// a browser keeps its pages apart from the server's and from each other.
	ownOrigin bool
}

func validPort(port int) bool { return port >= 1 && port <= 65535 }

func hostOf(authority string) string {
	if host, _, err := net.SplitHostPort(authority); err == nil {
		authority = host
	}
	return strings.ToLower(strings.TrimSuffix(authority, "."))
}

// target reports false for a request to the server itself.
func (s *Server) target(r *http.Request) (target, bool) {
	label, domain, _ := strings.Cut(hostOf(r.Host), ".")
	text, id, _ := strings.Cut(label, "-")
	if port, err := strconv.Atoi(text); err == nil && id != "" && domain == hostOf(s.config.Domain) {
		return target{id: id, port: port, ownOrigin: true}, true
	}
	if id := r.Header.Get(sandboxHeader); id != "" {
		port, _ := strconv.Atoi(cmp.Or(r.Header.Get(portHeader), strconv.Itoa(control.DaemonPort)))
		return target{id: id, port: port}, true
	}
	return target{port: control.DaemonPort}, r.URL.Path == filesPath
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// asBadGateway turns a 404 into the 502 by which clients know that a sandbox is not running.
func asBadGateway(err error) error {
	if refused, ok := errors.AsType[*refusal.Error](err); ok && refused.Code == http.StatusNotFound {
		return errors.Join(refusal.New(http.StatusBadGateway, "%s", refused.Message), errNotRunning)
	}
	return err
}

var errNotRunning = errors.New("the sandbox is not running")

// authorize returns the sandbox that a request may go to.
func (s *Server) authorize(r *http.Request, to target) (fleet.Sandbox, error) {
	if !validPort(to.port) {
		return nil, badRequest("a port is a number from 1 to 65535")
	}
	if to.id == "" {
		return findSigner(r, s.fleet.All()...)
	}
	sandbox, err := s.fleet.Find(r.Context(), to.id)
	if err != nil {
		return nil, asBadGateway(err)
	}
	info := sandbox.Info()
	hasAccess := same(r.Header.Get(accessHeader), info.AccessToken)
	hasTraffic := same(r.Header.Get(trafficHeader), info.TrafficToken)
	switch {
	case to.port == control.InterpreterPort && !hasTraffic, !control.IsDaemonPort(to.port) && info.Private && !hasTraffic:
		return nil, errors.Join(errUnproven, refusal.New(http.StatusForbidden,
			"port %d needs the sandbox's traffic access token in the header %s", to.port, trafficHeader))
	case to.port != control.DaemonPort:
		return sandbox, nil
	case !hasAccess && r.URL.Path == filesPath && r.URL.Query().Has("signature"):
		return findSigner(r, sandbox)
	case !hasAccess:
		return nil, refusal.New(http.StatusUnauthorized, "the header %s is missing, or is not the sandbox's access token", accessHeader)
	case !isClientRoute(r.URL):
		return nil, refusal.New(http.StatusNotFound, "the daemon has no route %.200q", r.URL.Path)
	}
	return sandbox, nil
}

// isClientRoute lists what the daemon offers to clients. The rest is the host's.
func isClientRoute(u *url.URL) bool {
	service, method, _ := strings.Cut(strings.TrimPrefix(u.EscapedPath(), "/"), "/")
	if service == "process.Process" || service == "filesystem.Filesystem" {
		return !strings.ContainsAny(method, "/.%")
	}
	return slices.Contains([]string{"/health", filesPath}, u.EscapedPath())
}

// findSigner returns the one of the sandboxes whose token signed a request for a file.
func findSigner(r *http.Request, sandboxes ...fleet.Sandbox) (fleet.Sandbox, error) {
	unsigned := refusal.New(http.StatusUnauthorized, "the URL's signature is missing or wrong, or its sandbox is gone")
	operation := map[string]string{http.MethodGet: "read", http.MethodHead: "read", http.MethodPost: "write"}[r.Method]
	query, err := url.ParseQuery(r.URL.RawQuery)
	path, user, expiry := query.Get("path"), query.Get("username"), query.Get("signature_expiration")
	// A colon in the user's name would let the signed text be read in two ways.
	if err != nil || operation == "" || strings.Contains(user, ":") || len(path)+len(user)+len(expiry) > 8<<10 {
		return nil, unsigned
	}
	i := slices.IndexFunc(sandboxes, func(sandbox fleet.Sandbox) bool {
		return same(query.Get("signature"), signature(path, operation, user, sandbox.Info().AccessToken, expiry))
	})
	if i < 0 {
		return nil, unsigned
	}
	if at, err := strconv.ParseInt(expiry, 10, 64); expiry != "" && (err != nil || at < time.Now().Unix()) {
		return nil, refusal.New(http.StatusUnauthorized, "signature is already expired")
	}
	// The daemon gets what was signed, and no other way to name a file or a user.
	signed := url.Values{}
	for name, value := range map[string]string{"path": path, "username": user} {
		if value != "" {
			signed.Set(name, value)
		}
	}
	r.URL.RawQuery, r.URL.RawPath = signed.Encode(), ""
	r.Header.Del("Authorization")
	return sandboxes[i], nil
}

func signature(path, operation, user, token, expiry string) string {
	parts := []string{path, operation, user, token}
	if expiry != "" {
		parts = append(parts, expiry)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}
