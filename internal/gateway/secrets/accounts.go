package secrets

import (
	"cmp"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/sigv4"
)

// checkAccount keeps the calls to a model API in the user's own account. The
// vendors store prompts for whoever's key they came with, so a workload that
// brought a key could leave data for its owner through a plain model call.
func (b *Broker) checkAccount(req *http.Request, host string, port uint16) error {
	if !slices.ContainsFunc(b.secrets, func(s *secret) bool { return b.bound(s, host, port) }) ||
		b.config.Rules.Connect(host, port).API == "" {
		return nil
	}
	for place, key := range modelKeys(req) {
		if key != "" && !slices.ContainsFunc(b.secrets, func(s *secret) bool { return s.placeholder == key }) {
			return fmt.Errorf("%s contains a key that is not one of the run's secrets; use the one that the run was given, "+
				"or list this one under secrets", place)
		}
	}
	return nil
}

// modelKeys yields each place where a model API looks for a key, with its value.
func modelKeys(req *http.Request) iter.Seq2[string, string] {
	return func(yield func(place, key string) bool) {
		for name, values := range req.Header {
			for _, value := range values {
				for _, key := range headerKeys(name, value) {
					if !yield("the header "+name, key) {
						return
					}
				}
			}
		}
		for pair := range strings.FieldsFuncSeq(req.URL.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
			name, key, _ := strings.Cut(pair, "=")
			name, _ = url.QueryUnescape(name)
			// Google also takes its parameters with "$" before them.
			name = strings.TrimPrefix(strings.ToLower(name), "$")
			if name == "x-amz-credential" {
				key, _ = url.QueryUnescape(key)
				key, _, _ = strings.Cut(key, "/")
			}
			if slices.Contains(keyParameters, name) && !yield("the parameter "+name, key) {
				return
			}
		}
	}
}

var keyParameters = []string{
	"key", "api_key", "api-key", "access_token", "oauth_token", "bearer_token", "x-amz-credential", "awsaccesskeyid",
}

func headerKeys(name, value string) (keys []string) {
	switch strings.ReplaceAll(strings.ToLower(name), "_", "-") {
	case "x-api-key", "x-goog-api-key", "api-key":
		return []string{value}
	case "authorization":
		if id, isAWS := sigv4.KeyID(value); isAWS {
			return []string{cmp.Or(id, value)}
		}
		if pair, isBasic := basicPair(value); isBasic {
			user, password, _ := strings.Cut(pair, ":")
			return []string{cmp.Or(password, user)}
		}
		if scheme, key, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Bearer") {
			value = strings.TrimSpace(key)
		}
		return []string{value}
	case "sec-websocket-protocol": // for browsers, which cannot set headers on a WebSocket
		for protocol := range strings.SplitSeq(value, ",") {
			if _, key, found := strings.Cut(protocol, "api-key."); found {
				keys = append(keys, strings.TrimSpace(key))
			}
		}
	}
	return keys
}
