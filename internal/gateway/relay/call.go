package relay

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/approval"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// callParams leaves out "task": a call that ran in the background would escape
// the time limit, and its result the record.
type callParams struct {
	Name      string         `json:"name"`
	Arguments jsontext.Value `json:"arguments,omitzero"`
	Meta      jsontext.Value `json:"_meta,omitzero"`
	// These are in the later rounds of a call whose server asked for more.
	RequestState   *string        `json:"requestState,omitzero"`
	InputResponses jsontext.Value `json:"inputResponses,omitzero"`
}

// call judges a tool call, makes it, and records it and its result.
func (r *Relay) call(ctx context.Context, req *request, m message) message {
	var params callParams
	if json.Unmarshal(m.Params, &params) != nil || params.Name == "" {
		return failure(m.ID, codeInvalid, "a call needs the name of a tool")
	}
	if params.Arguments == nil {
		params.Arguments = jsontext.Value("{}")
	}
	event := audit.Event{
		Kind: audit.ToolCall, Op: "call", Target: params.Name, Verdict: audit.Allowed,
		Body: string(params.Arguments), Sent: int64(len(params.Arguments)),
	}
	var err error
	earlier, goesOn := r.rounds.take(params)
	if goesOn {
		event.Rule = earlier.rule
	} else if event.Rule, err = r.admit(ctx, params); err != nil {
		event.Verdict, event.Reason = audit.Blocked, err.Error()
		r.guards.Events.Record(event)
		return toolFailure(m.ID, fmt.Sprintf("the call of %.128q was refused: %v", params.Name, err))
	}
	r.guards.Events.Record(event)

	began := time.Now()
	if limit := r.policy.Limits.CommandTime; limit > 0 {
		late := fmt.Errorf("reached the time limit of %s for one call", limit)
		limited, cancel := context.WithTimeoutCause(ctx, limit.Std()-earlier.took, late)
		defer cancel()
		defer func() {
			if errors.Is(err, late) {
				r.guards.Events.Record(audit.Event{
					Kind: audit.Limit, Verdict: audit.Blocked, Target: "command_time", Rule: "limits.command_time", Reason: late.Error(),
				})
			}
		}()
		ctx = limited
	}
	// A server that does not read must not stop the clock.
	go r.forward(req, message{ID: m.ID, Method: "tools/call", Params: encode(params)})
	answer, err := r.await(ctx, req, m.ID)
	if err == nil {
		err = r.guard(&answer, params.Name)
	}
	r.recordResult(params.Name, answer, err, time.Since(began))
	if err != nil {
		return toolFailure(m.ID, err.Error())
	}
	if more, ok := inputRequired(answer.Result); ok {
		params.RequestState = more.RequestState
		r.rounds.expect(params, round{rule: event.Rule, took: earlier.took + time.Since(began)})
	}
	return answer
}

// admit returns the rule that decided, and why it refuses.
func (r *Relay) admit(ctx context.Context, params callParams) (rule string, err error) {
	call := r.policy.Tools.Call(params.Name)
	if call.Verdict == policy.Deny {
		return call.Rule, errors.New(call.Reason)
	}
	if call.Schema != "" {
		if err := r.schemas[call.Schema].Check(params.Arguments); err != nil {
			return call.Rule + ".schema", fmt.Errorf("its arguments do not fit the policy's schema: %.300s", err.Error())
		}
	}
	if over := r.rates.Take(call.Rates, time.Now()); over != nil {
		return over.Rule, errors.New(over.Reason())
	}
	if call.Verdict != policy.Ask {
		return call.Rule, nil
	}
	shown := params.Arguments.Clone()
	if len(shown) > approval.MaxBody || shown.Indent() != nil || len(shown) > approval.MaxBody {
		return call.Rule, fmt.Errorf("it needs approval, and its arguments are over the %d MiB that can be shown", approval.MaxBody>>20)
	}
	return call.Rule, r.guards.Approver.Ask(ctx, approval.Request{
		Method: "call", Target: params.Name, Rule: call.Rule, Body: shown, Scope: "call " + params.Name,
	})
}

func (r *Relay) recordResult(name string, answer message, err error, took time.Duration) {
	body := slices.Concat(answer.Result, answer.Error)
	event := audit.Event{
		Kind: audit.ToolCall, Op: "result", Target: name, Outcome: audit.Succeeded,
		Body: string(body), Bytes: int64(len(body)), Millis: took.Milliseconds(),
	}
	var result struct {
		IsError bool `json:"isError"`
	}
	if err != nil {
		event.Reason = err.Error()
	}
	if err != nil || json.Unmarshal(answer.Result, &result) != nil || result.IsError {
		event.Outcome = audit.Failed
	}
	r.guards.Events.Record(event)
}

// onlyAllowed takes out of a tools/list result the tools that cannot be called,
// so that their descriptions never reach the model.
func (r *Relay) onlyAllowed(result jsontext.Value) (jsontext.Value, error) {
	var members map[string]jsontext.Value
	var tools []jsontext.Value
	if json.Unmarshal(result, &members) != nil || json.Unmarshal(members["tools"], &tools) != nil {
		return nil, errors.New("the server's list of tools is malformed")
	}
	members["tools"] = encode(slices.DeleteFunc(tools, func(tool jsontext.Value) bool {
		var named struct {
			Name      string `json:"name"`
			Execution struct {
				TaskSupport string `json:"taskSupport"`
			} `json:"execution"`
		}
		return json.Unmarshal(tool, &named) != nil || named.Execution.TaskSupport == "required" ||
			r.policy.Tools.Call(named.Name).Verdict == policy.Deny
	}))
	return encode(members), nil
}
