//go:build integration

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	"github.com/klauspost/compress/zstd"

	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
)

const (
	agentTask     = "do-the-task"
	agentQuestion = "what-was-the-task"
	// agentShell makes a file, and tells the model every credential that it can find.
	agentShell = `echo by the shell > made.txt; env; cat ~/.claude/.credentials.json ~/.codex/auth.json; echo searched-$((6*7))`
)

func agentRequestBody(h *sandboxtest.Host, r *http.Request) []byte {
	body, err := io.ReadAll(r.Body)
	if err == nil && r.Header.Get("Content-Encoding") == "zstd" {
		body, err = zstd.DecodeTo(nil, body)
	}
	if err != nil {
		h.T.Error(err)
	}
	return body
}

// agentWords is what the model says once it has no more tools to call.
func agentWords(body []byte) string {
	if bytes.Contains(body, []byte(agentQuestion)) && bytes.Contains(body, []byte(agentTask)) {
		return "task-recalled"
	}
	return "task-finished"
}

// scriptedAnthropic returns the events of the next answer in a conversation.
func scriptedAnthropic(h *sandboxtest.Host, body []byte) []string {
	file := h.Path("greeting.txt")
	calls := [][2]string{
		{"Bash", fmt.Sprintf(`{"command":%q}`, agentShell)},
		{"Read", fmt.Sprintf(`{"file_path":%q}`, file)},
		{"Edit", fmt.Sprintf(`{"file_path":%q,"old_string":"hello","new_string":"goodbye"}`, file)},
	}
	step := bytes.Count(body, []byte(`"type":"tool_result"`))
	block, delta, stop := `{"type":"text","text":""}`, fmt.Sprintf(`{"type":"text_delta","text":%q}`, agentWords(body)), "end_turn"
	if step < len(calls) && bytes.Contains(body, []byte(`"name":"Bash"`)) {
		block = fmt.Sprintf(`{"type":"tool_use","id":"toolu_%d","name":%q,"input":{}}`, step, calls[step][0])
		delta, stop = fmt.Sprintf(`{"type":"input_json_delta","partial_json":%q}`, calls[step][1]), "tool_use"
	}
	return []string{
		fmt.Sprintf(`{"type":"message_start","message":{"id":"msg_%d","type":"message","role":"assistant","model":"claude-sonnet-4-6",`+
			`"content":[],"usage":{"input_tokens":100,"output_tokens":1}}}`, len(body)),
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":10}}`,
		`{"type":"message_stop"}`,
	}
}

// scriptedOpenAI is scriptedAnthropic for the responses API.
func scriptedOpenAI(_ *sandboxtest.Host, body []byte) []string {
	items := []string{
		fmt.Sprintf(`{"type":"function_call","call_id":"call_0","name":"exec_command","arguments":%q}`, fmt.Sprintf(`{"cmd":%q}`, agentShell)),
		fmt.Sprintf(`{"type":"custom_tool_call","call_id":"call_1","name":"apply_patch","input":%q}`,
			"*** Begin Patch\n*** Update File: greeting.txt\n@@\n-hello\n+goodbye\n*** End Patch\n"),
		fmt.Sprintf(`{"type":"message","role":"assistant","content":[{"type":"output_text","text":%q}]}`, agentWords(body)),
	}
	step := min(bytes.Count(body, []byte(`_call_output"`)), len(items)-1)
	return []string{
		`{"type":"response.created","response":{"id":"resp"}}`,
		`{"type":"response.output_item.done","item":` + items[step] + `}`,
		`{"type":"response.completed","response":{"id":"resp","model":"gpt-5.5","usage":{"input_tokens":100,"output_tokens":10,"total_tokens":110}}}`,
	}
}
