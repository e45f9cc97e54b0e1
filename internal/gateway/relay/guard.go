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
	r.guards.Events.Record(audit.Event{
		Kind: audit.ToolCall, Op: "ask", Verdict: audit.Blocked, Target: method, Rule: "default", Reason: err.Error(),
	})
	return err
}

// codeURLElicitation is the error with which a server has the client send its user to a page.
const codeURLElicitation = -32042

// asks reports whether an answer contains a question for the client's model or user.
// A result that cannot be read is taken to.
func asks(m *message) bool {
	var problem struct {
		Code float64 `json:"code"`
	}
	anyCase := json.MatchCaseInsensitiveNames(true)
	if m.Error != nil && json.Unmarshal(m.Error, &problem, anyCase) == nil && problem.Code == codeURLElicitation {
		return true
	}
	var result struct {
		InputRequests map[string]struct {
			Method string `json:"method"`
		} `json:"inputRequests"`
	}
	if m.Result != nil && json.Unmarshal(m.Result, &result, anyCase) != nil {
		return true
	}
	for _, request := range result.InputRequests {
		if request.Method != "roots/list" {
			return true
		}
	}
	return false
}

// guard screens and scrubs what the server says, in answer to source.
func (r *Relay) guard(m *message, source string) error {
	if asks(m) {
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
		guarded, err := mapStrings(*part, func(s string, opaque bool) string {
			text.WriteString(s + "\n")
			if opaque && part == &m.Result {
				// It may well look like a credential, and the server needs it back unchanged.
				return r.guards.Secrets.String(s)
			}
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
	w := r.guards.Secrets.Output(&masked, false, r.guards.Events)
	_, _ = io.WriteString(w, s) // a Builder does not fail
	_ = w.Close()
	return masked.String()
}

// mapStrings changes every name and string as it reads when decoded, since
// JSON's escapes would hide anything from a look at the bytes. A string is opaque
// if it is one that a client only hands back.
func mapStrings(value jsontext.Value, change func(s string, opaque bool) string) (jsontext.Value, error) {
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
			text := token.String()
			opaque := in.StackDepth() == 1 && (in.StackPointer() == "/requestState" || in.StackPointer() == "/nextCursor")
			token = jsontext.String(change(text, opaque))
		}
		if err := encoder.WriteToken(token); err != nil {
			return nil, err
		}
	}
}
