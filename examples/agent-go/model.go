package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// block is a part of a message in Anthropic's Messages API.
type block struct {
	Type string `json:"type"`
	Text string `json:"text,omitempty"`
	// A tool_use has these.
	ID    string     `json:"id,omitempty"`
	Name  string     `json:"name,omitempty"`
	Input *toolInput `json:"input,omitempty"`
	// A tool_result has these.
	ToolUseID string `json:"tool_use_id,omitempty"`
	Content   string `json:"content,omitempty"`
}

type toolInput struct {
	Code string `json:"code"`
}

type message struct {
	Role    string  `json:"role"`
	Content []block `json:"content"`
}

const tools = `[{
	"name": "run_shell",
	"description": "Runs a shell script in the project's folder, with no network. Files last between calls.",
	"input_schema": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
}]`

// model is called from the host, so its key never enters the sandbox.
type model struct{ url, key, name string }

func (m model) ask(ctx context.Context, messages []message) (reply message, err error) {
	body, err := json.Marshal(struct {
		Model     string          `json:"model"`
		MaxTokens int             `json:"max_tokens"`
		Tools     json.RawMessage `json:"tools"`
		Messages  []message       `json:"messages"`
	}{m.name, 2048, json.RawMessage(tools), messages})
	if err != nil {
		return reply, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.url+"/v1/messages", bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Anthropic-Version": {"2023-06-01"}, "X-Api-Key": {m.key}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
		return reply, fmt.Errorf("the model answered %s: %s", response.Status, text)
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply, err
}
