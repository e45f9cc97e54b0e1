package secrets

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
)

const (
	// googleFile is the sandbox's application default credentials.
	googleFile = "/etc/glassroom/google-credentials.json"
	// googleTokenHost is where Google's libraries take a refresh token, whatever their file says.
	googleTokenHost = "oauth2.googleapis.com"
	maxTokenRequest = 16 << 10
)

func (s *secret) isGoogle() bool { return s.cloud != nil && !s.signs() }

// google returns the secret that googleFile stands for, or nil.
func (b *Broker) google() *secret {
	if i := slices.IndexFunc(b.secrets, (*secret).isGoogle); i >= 0 {
		return b.secrets[i]
	}
	return nil
}

// googleCredentials is a user's login whose refresh token is the placeholder.
func googleCredentials(s *secret) string {
	text, _ := json.Marshal(struct { // strings always marshal
		Type         string `json:"type"`
		ClientID     string `json:"client_id"`
		ClientSecret string `json:"client_secret"`
		RefreshToken string `json:"refresh_token"`
		QuotaProject string `json:"quota_project_id,omitempty"`
	}{"authorized_user", "glassroom", "unused", s.placeholder, s.cloud.now().QuotaProject})
	return string(text) + "\n"
}

// Token answers in the place of Google's token server, with the placeholder for an access token. It returns
// nil for a request to any other host. No request to that server is sent: its reply would be a real token.
func (b *Broker) Token(req *http.Request, host string) ([]byte, error) {
	if b == nil || host != googleTokenHost || b.google() == nil {
		return nil, nil
	}
	body, err := io.ReadAll(io.LimitReader(req.Body, maxTokenRequest))
	if err != nil {
		return nil, fmt.Errorf("read the request: %w", err)
	}
	form, _ := url.ParseQuery(string(body)) // what cannot be read has no refresh token
	i := slices.IndexFunc(b.secrets, func(s *secret) bool { return s.isGoogle() && s.placeholder == form.Get("refresh_token") })
	if i < 0 || req.Method != http.MethodPost || req.URL.Path != "/token" {
		return nil, errors.New("the gateway issues this run's Google tokens, and only for the credentials in " + googleFile)
	}
	s := b.secrets[i]
	use := audit.Event{Kind: audit.SecretUse, Target: host, Secret: s.name, Rule: "secrets." + s.name}
	if b.ended(s, &use) {
		return nil, b.refuse(use)
	}
	return fmt.Appendf(nil, `{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, s.placeholder), nil
}

// onlyAsBearer reports whether a request has the placeholder, which it has count times, as its one bearer token.
// Elsewhere, such as in an object's name or metadata, the token could be stored and read back in pieces.
func onlyAsBearer(req *http.Request, s *secret, count int) bool {
	scheme, token, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	return count == 1 && strings.EqualFold(scheme, "Bearer") && token == s.placeholder
}
