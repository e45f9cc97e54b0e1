package web

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

// contentPolicy lets the page load its own files and call its own API. The one trusted type
// is the address of the worker in colours.js, so the browser refuses to turn any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types colours"

func protect(h http.Header) {
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("X-Frame-Options", "DENY")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// checkHost stops DNS rebinding, which needs a name that the attacker controls.
// Over TLS, the certificate has stopped it already.
func checkHost(r *http.Request, names []string) error {
	host := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
	known := func(name string) bool { return host != "" && strings.EqualFold(name, host) }
	if _, err := netip.ParseAddr(host); err == nil || r.TLS != nil || host == "localhost" || slices.ContainsFunc(names, known) {
		return nil
	}
	return refusal.New(http.StatusMisdirectedRequest,
		"the dashboard does not answer to the name %.100q; use the address that it printed, or start it with --ui-name for this name", host)
}

// checkOrigin refuses whatever another origin's page asks a browser to send,
// reads included. Another port or a subdomain is another origin.
func checkOrigin(r *http.Request) error {
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	own := site == "same-origin" || site == "none"
	if site == "" { // a program, or a browser on plain HTTP away from loopback
		own = origin == "" || origin == "http://"+r.Host || origin == "https://"+r.Host
	}
	if own {
		return nil
	}
	return refusal.New(http.StatusForbidden, "pages of other origins cannot call this API")
}

// shortestToken is the length of a token that NewToken makes: 130 bits.
const shortestToken = 26

// Token is the secret of the person who may approve and steer.
type Token string

// NewToken returns chosen if it is fit to be a token, or a random one if it is empty.
func NewToken(chosen string) (Token, error) {
	if chosen == "" {
		return Token(rand.Text()), nil
	}
	if len(chosen) < shortestToken || url.QueryEscape(chosen) != chosen {
		return "", fmt.Errorf("a token needs %d or more letters, digits, dashes or underscores; `openssl rand -hex 16` makes one",
			shortestToken)
	}
	return Token(chosen), nil
}

// Is reports, in constant time, whether shown is the token.
func (t Token) Is(shown string) bool {
	a, b := sha256.Sum256([]byte(t)), sha256.Sum256([]byte(shown))
	return t != "" && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

// Link returns the dashboard's address on a server. The token is in the
// fragment, which a browser sends to nobody.
func (t Token) Link(server string) string { return server + Prefix + "#token=" + string(t) }
