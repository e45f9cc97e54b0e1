//go:build integration

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/net/websocket"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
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

// agentOrder is the part of a request that the scripted models go by.
type agentOrder struct {
	Model    string
	Generate *bool
	Previous string `json:"previous_response_id"`
}

// askedFor reads the last of the requests in a conversation.
func askedFor(conversation []byte) (last agentOrder) {
	for decoder := json.NewDecoder(bytes.NewReader(conversation)); ; {
		var order agentOrder
		if decoder.Decode(&order) != nil {
			return last
		}
		last = order
	}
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
	if !bytes.Contains(body, []byte(`"name":"Bash"`)) {
		calls = nil
	}
	return anthropicEvents(body, calls)
}

// anthropicEvents makes the next of calls, each a tool and its input.
func anthropicEvents(body []byte, calls [][2]string) []string {
	step := bytes.Count(body, []byte(`"type":"tool_result"`))
	block, delta, stop := `{"type":"text","text":""}`, fmt.Sprintf(`{"type":"text_delta","text":%q}`, agentWords(body)), "end_turn"
	if step < len(calls) {
		block = fmt.Sprintf(`{"type":"tool_use","id":"toolu_%d","name":%q,"input":{}}`, step, calls[step][0])
		delta, stop = fmt.Sprintf(`{"type":"input_json_delta","partial_json":%q}`, calls[step][1]), "tool_use"
	}
	return []string{
		fmt.Sprintf(`{"type":"message_start","message":{"id":"msg_%d","type":"message","role":"assistant","model":%q,"content":[],"usage":`+
			`{"input_tokens":100,"cache_read_input_tokens":5000,"cache_creation_input_tokens":300,"output_tokens":1}}}`,
			len(body), askedFor(body).Model),
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":10}}`,
		`{"type":"message_stop"}`,
	}
}

// scriptedOpenAI is scriptedAnthropic for the responses API. Codex's newest
// models call its tools from JavaScript.
func scriptedOpenAI(_ *sandboxtest.Host, body []byte) []string {
	const patch = "*** Begin Patch\n*** Update File: greeting.txt\n@@\n-hello\n+goodbye\n*** End Patch\n"
	script := fmt.Sprintf(`text(await tools.exec_command({cmd: %q})); text(await tools.apply_patch(%q))`, agentShell, patch)
	item := fmt.Sprintf(`{"type":"custom_tool_call","call_id":"call_0","name":"exec","input":%q}`, script)
	if bytes.Contains(body, []byte(`_call_output"`)) {
		item = fmt.Sprintf(`{"type":"message","role":"assistant","content":[{"type":"output_text","text":%q}]}`, agentWords(body))
	}
	order := askedFor(body)
	events := []string{
		fmt.Sprintf(`{"type":"response.created","response":{"id":"resp_%d"}}`, len(body)),
		`{"type":"response.output_item.done","item":` + item + `}`,
		fmt.Sprintf(`{"type":"response.completed","response":{"id":"resp_%d","model":%q,"usage":{"input_tokens":5400,`+
			`"input_tokens_details":{"cached_tokens":5000,"cache_write_tokens":300},"output_tokens":10,"total_tokens":5410}}}`,
			len(body), order.Model),
	}
	if order.Generate != nil && !*order.Generate { // it only warms the connection up
		return []string{events[0], events[2]}
	}
	return events
}

// agentTokens is what each scripted answer reports.
var agentTokens = audit.Tokens{Input: 100, CacheRead: 5000, CacheWrite: 300, Output: 10}

// sendEvents answers over HTTP. ChatGPT's endpoint for Codex names no type.
func sendEvents(w http.ResponseWriter, r *http.Request, events []string) {
	if w.Header().Set("Content-Type", "text/event-stream"); strings.HasPrefix(r.URL.Path, "/backend-api/") {
		w.Header()["Content-Type"] = nil
	}
	for _, event := range events {
		kind, _, _ := strings.Cut(strings.TrimPrefix(event, `{"type":"`), `"`)
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", kind, event)
	}
}

// serveSocket answers over a WebSocket, where a request may carry only what is
// new since the one before it.
func serveSocket(w http.ResponseWriter, r *http.Request, answer func(conversation []byte) []string) {
	websocket.Server{Handler: func(conn *websocket.Conn) {
		var conversation, message []byte
		for websocket.Message.Receive(conn, &message) == nil {
			if askedFor(message).Previous == "" {
				conversation = nil
			}
			conversation = append(conversation, message...)
			for _, event := range answer(conversation) {
				_ = websocket.Message.Send(conn, event) // the next Receive fails too
			}
		}
	}}.ServeHTTP(w, r)
}
