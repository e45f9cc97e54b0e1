package relay

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// refuseAsking is for a server that wants the client's model or its user. The
// first would spend money outside the budget, and the second could pass for an
// approval.
func (r *Relay) refuseAsking(method string) error {
	err := errors.New("a server may not ask the client's model or user")
	r.guards.Events.Record(audit.Event{Kind: audit.ToolCall, Op: "ask", Verdict: audit.Blocked, Target: method, Rule: "default", Reason: err.Error()})
	return err
}

// guard screens and scrubs what the server says, in answer to source.
func (r *Relay) guard(m *message, source string) error {
	var result struct {
		InputRequests jsontext.Value `json:"inputRequests"`
	}
	// Newer servers put their questions in a result.
	if m.Result != nil && (json.Unmarshal(m.Result, &result, json.MatchCaseInsensitiveNames(true)) != nil || result.InputRequests != nil) {
		return r.refuseAsking(source)
	}
	if r.guards.Screen == nil && !r.policy.Guard.ScrubOutput {
		return nil
	}
	var text bytes.Buffer
	for _, part := range []*jsontext.Value{&m.Params, &m.Result, &m.Error} {
		if *part == nil {
			continue
		}
		guarded, err := mapStrings(*part, func(s string) string {
			text.WriteString(s + "\n")
			return r.mask(s)
		})
		if err != nil {
			return errors.New("the server's answer is no longer JSON once its credentials are masked")
		}
		*part = guarded
	}
	return r.guards.Screen.Text(text.Bytes(), source)
}

func (r *Relay) mask(s string) string {
	if !r.policy.Guard.ScrubOutput {
		return s
	}
	var masked strings.Builder
	w := r.guards.Secrets.Output(&masked, false)
	_, _ = io.WriteString(w, s) // a Builder does not fail
	_ = w.Close()
	return masked.String()
}

// mapStrings changes every name and string as it reads when decoded, since
// JSON's escapes would hide anything from a look at the bytes.
func mapStrings(value jsontext.Value, change func(string) string) (jsontext.Value, error) {
	var out bytes.Buffer
	in, encoder := jsontext.NewDecoder(bytes.NewReader(value)), jsontext.NewEncoder(&out, jsontext.AllowInvalidUTF8(true))
	for {
		token, err := in.ReadToken()
		if errors.Is(err, io.EOF) {
			return bytes.TrimSpace(out.Bytes()), nil
		} else if err != nil {
			return nil, err
		}
		if token.Kind() == '"' {
			token = jsontext.String(change(token.String()))
		}
		if err := encoder.WriteToken(token); err != nil {
			return nil, err
		}
	}
}
