package budget

import (
	"bytes"
	"compress/gzip"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/audittest"
	"github.com/glassroom-sandbox/glassroom/policy"
)

var model = Target{Host: "llm.test", API: "openai"}

func post(path, body string) *http.Request {
	return httptest.NewRequest(http.MethodPost, "https://llm.test"+path, strings.NewReader(body))
}

// answer plays the server of an admitted call.
func answer(c *Call, req *http.Request, status int, reply string, end error) {
	defer c.Done()
	_, _ = io.Copy(io.Discard, req.Body)
	resp := &http.Response{StatusCode: status, Header: http.Header{}}
	resp.Body = io.NopCloser(io.MultiReader(iotest.OneByteReader(strings.NewReader(reply)), iotest.ErrReader(end)))
	c.Meter(resp)
	_, _ = io.Copy(io.Discard, resp.Body)
}

func stream(events ...string) string {
	return "data: " + strings.Join(events, "\r\n\r\ndata: ") + "\n\n"
}

func charged(t *testing.T, config Config, req *http.Request, status int, reply string, end error) audit.Event {
	t.Helper()
	var sink audittest.Sink
	config.Sink = &sink
	c, err := New(config).Admit(req, model)
	if err != nil {
		t.Fatal(err)
	}
	answer(c, req, status, reply, end)
	return append(sink.Of(audit.Usage), audit.Event{})[0]
}

func TestReportedUsage(t *testing.T) {
	for name, c := range map[string]struct {
		path, reply string
		tokens      audit.Tokens
		usd         float64
	}{
		"chat": {
			"/v1/chat/completions",
			`{"model":"gpt-4o-2024-08-06","usage":{"prompt_tokens":1000,"completion_tokens":100,"total_tokens":1100,"prompt_tokens_details":{"cached_tokens":400}}}`,
			audit.Tokens{Input: 600, CacheRead: 400, Output: 100}, 600*2.5e-6 + 400*1.25e-6 + 100*10e-6,
		},
		"chat stream": {
			"/v1/chat/completions",
			stream(`{"model":"gpt-4o-mini","choices":[{"delta":{"content":"}\"{"}}],"usage":null}`,
				`{"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":20,"prompt_tokens_details":null}}`, `[DONE]`),
			audit.Tokens{Input: 10, Output: 20}, 10*0.15e-6 + 20*0.6e-6,
		},
		"responses stream, long prompt, fast tier": {
			"/v1/responses",
			stream(`{"type":"response.created","response":{"usage":null}}`,
				`{"response":{"model":"gpt-6-sol","service_tier":"fast","usage":{"input_tokens":300000,"input_tokens_details":{"cached_tokens":200000,"cache_write_tokens":1000},"output_tokens":10}}}`),
			audit.Tokens{Input: 99000, CacheRead: 200000, CacheWrite: 1000, Output: 10}, 2 * (99000*4e-6 + 200000*0.4e-6 + 1000*5e-6 + 10*15e-6),
		},
		"anthropic, with a tool call that looks like usage": {
			"/v1/messages",
			`{"model":"claude-opus-4-5-20251101","usage":{"input_tokens":10,"output_tokens":20,"cache_read_input_tokens":30,"cache_creation_input_tokens":50,
			"cache_creation":{"ephemeral_1h_input_tokens":40},"server_tool_use":{"web_search_requests":2}},
			"content":[{"input":{"model":"gpt-5-nano","usage":{"input_tokens":999}}}]}`,
			audit.Tokens{Input: 10, Output: 20, CacheRead: 30, CacheWrite: 50}, 10*5e-6 + 20*25e-6 + 30*0.5e-6 + 10*6.25e-6 + 40*10e-6 + 0.02,
		},
		"anthropic stream": {
			"/v1/messages",
			stream(`{"message":{"model":"claude-haiku-4-5","usage":{"input_tokens":100,"cache_read_input_tokens":1000,"output_tokens":1}}}`,
				`{"type":"message_delta","usage":{"input_tokens":null,"output_tokens":50}}`),
			audit.Tokens{Input: 100, CacheRead: 1000, Output: 50}, 100*1e-6 + 1000*0.1e-6 + 50*5e-6,
		},
		"gemini array": {
			"/v1beta/models/gemini-2.5-pro:streamGenerateContent",
			`[{"usageMetadata":{"promptTokenCount":100}},` + "\n" +
				`{"usageMetadata":{"promptTokenCount":100,"cachedContentTokenCount":60,"candidatesTokenCount":5,"thoughtsTokenCount":7,"totalTokenCount":112}}]`,
			audit.Tokens{Input: 40, CacheRead: 60, Output: 12}, 40*1.25e-6 + 60*0.125e-6 + 12*10e-6,
		},
		"gemini interaction stream": {
			"/v1beta/interactions",
			stream(`{"event_type":"interaction.created","interaction":{"model":"gemini-3.8-flash"}}`,
				`{"event_type":"step.stop","usage":{"total_input_tokens":100,"total_output_tokens":1}}`,
				`{"event_type":"interaction.completed","interaction":{"usage":{"total_input_tokens":100,"total_cached_tokens":60,
				"total_tool_use_tokens":3,"total_output_tokens":5,"total_thought_tokens":7,"total_tokens":115}}}`),
			audit.Tokens{Input: 43, CacheRead: 60, Output: 12}, 43*1.5e-6 + 60*0.15e-6 + 12*7.5e-6,
		},
		"responses, with a web search": {
			"/v1/responses", `{"model":"gpt-4o","output":[{"type":"web_search_call"}],"usage":{"input_tokens":10}}`,
			audit.Tokens{Input: 10}, 10*2.5e-6 + 0.01,
		},
		"responses stream, with a web search": {
			"/v1/responses",
			stream(`{"type":"response.web_search_call.completed"}`,
				`{"response":{"model":"gpt-4o","output":[{"type":"web_search_call"}],"usage":{"input_tokens":10}}}`),
			audit.Tokens{Input: 10}, 10*2.5e-6 + 0.01,
		},
		"gemini interaction": {
			"/v1beta/interactions", `{"model":"gemini-3.5-flash","usage":{"total_input_tokens":100,"total_output_tokens":5}}`,
			audit.Tokens{Input: 100, Output: 5}, 100*1.5e-6 + 5*9e-6,
		},
		"a dotted name, and a cost in no known unit": {
			"/api/v1/chat/completions", `{"model":"anthropic/claude-opus-5.6","usage":{"prompt_tokens":10,"completion_tokens":10,"cost":0}}`,
			audit.Tokens{Input: 10, Output: 10}, 10*4e-6 + 10*20e-6,
		},
		"a cost that is no number": {
			"/chat/completions", `{"model":"gpt-4o","usage":{"cost":{"total_cost":1},"prompt_tokens":10,"completion_tokens":10}}`,
			audit.Tokens{Input: 10, Output: 10}, 10*2.5e-6 + 10*10e-6,
		},
		"openrouter's cost": {
			"/api/v1/chat/completions", `{"model":"x/y:nitro","usage":{"prompt_tokens":10,"cost":0.25,"is_byok":false,
			"cost_details":{"upstream_inference_cost":0.25}}}`,
			audit.Tokens{Input: 10}, 0.25,
		},
		"openrouter's fee and the vendor's cost": {
			"/api/v1/chat/completions",
			`{"model":"x/y","usage":{"prompt_tokens":10,"cost":0.05,"is_byok":true,"cost_details":{"upstream_inference_cost":1}}}`,
			audit.Tokens{Input: 10}, 1.05,
		},
		"a model that is free only at its maker's": {
			"/v1/chat/completions", `{"model":"google/gemma-4-31b-it","usage":{"prompt_tokens":10}}`, audit.Tokens{Input: 10}, 10 * 30e-6,
		},
		"a model without a price": {
			"/v1/responses",
			`{"model":"gpt-5-nano-next","usage":{"input_tokens":1010,"input_tokens_details":{"cached_tokens":1000},"output_tokens":10}}`,
			audit.Tokens{Input: 10, CacheRead: 1000, Output: 10}, 10*30e-6 + 1000*3e-6 + 10*180e-6,
		},
		"the policy's price": {
			"/v1/responses", `{"model":"gpt-5-2025-08-07","usage":{"input_tokens":10,"output_tokens":10}}`,
			audit.Tokens{Input: 10, Output: 10}, 10*7e-6 + 10*9e-6,
		},
	} {
		got := charged(t, Config{Prices: map[string]policy.Price{"gpt-5": {Input: 7, Output: 9}}}, post(c.path, "{}"), 200, c.reply, io.EOF)
		if got.Tokens != c.tokens || math.Abs(got.USD-c.usd) > 1e-9 {
			t.Errorf("%s: got %+v $%v, want %+v $%v", name, got.Tokens, got.USD, c.tokens, c.usd)
		}
	}
}

func TestMissingUsageIsNotFree(t *testing.T) {
	request := `{"model":"gpt-5","max_tokens":5000,"input":"` + strings.Repeat("x", 3000) + `"}`
	words := `{"choices":[{"delta":{"content":"` + strings.Repeat("y", 600) + `"}}]}`
	for name, c := range map[string]struct {
		reply         string
		end           error
		input, output int64 // at least
	}{
		"stream without usage":  {stream(words, "[DONE]"), io.EOF, 1000, 200},
		"stream cut short":      {stream(words), io.ErrUnexpectedEOF, 1000, 200},
		"only an opening count": {stream(`{"message":{"usage":{"input_tokens":7,"output_tokens":1}}}`, words), io.EOF, 7, 200},
		"gemini cut short":      {stream(`{"usageMetadata":{"promptTokenCount":7}}`, words), io.ErrUnexpectedEOF, 7, 200},
		"background call":       {`{"status":"queued","usage":null}`, io.EOF, 1000, 5000},
		"usage of zero":         {`{"usage":{"prompt_tokens":-5}}`, io.EOF, 1000, 5000},
	} {
		got := charged(t, Config{}, post("/v1/chat/completions", request), 200, c.reply, c.end)
		if !got.Tokens.Estimated || got.Tokens.Input < c.input || got.Tokens.Output < c.output || got.Tokens.Output > 5000 || got.USD == 0 {
			t.Errorf("%s: charged %+v $%v", name, got.Tokens, got.USD)
		}
	}
}

func TestAModelThatHasStoppedIsNotChargedItsWholeLimit(t *testing.T) {
	words := "event: response.output_text.delta\n" + stream(`{"delta":"hello"}`)
	for name, c := range map[string]struct {
		path, request, reply string
		end                  error
		stopped              bool
	}{
		"stream with no type":        {"/codex/responses", `{}`, words, io.ErrUnexpectedEOF, true},
		"left before the first word": {"/v1/responses", `{"stream":true}`, "", io.ErrUnexpectedEOF, true},
		"gemini array":               {"/v1/models/m:streamGenerateContent", `{}`, `[{`, io.ErrUnexpectedEOF, true},
		"embedding":                  {"/v1/models/m:batchEmbedContents", `{}`, `{"embeddings":[]}`, io.EOF, true},
		"codex's web search":         {"/codex/alpha/search", `{"model":"gpt-5"}`, `{"output":"found"}`, io.EOF, true},
		"image":                      {"/v1/images/generations", `{"background":"opaque"}`, `{"data":[]}`, io.EOF, true},
		"speech":                     {"/v1/audio/speech", `{"input":"hello"}`, "ID3", io.EOF, true},
		"background stream":          {"/v1/responses", `{"stream":true,"background":true}`, words, io.ErrUnexpectedEOF, false},
		"left a plain call":          {"/v1/responses", `{}`, "", io.ErrUnexpectedEOF, false},
	} {
		got := charged(t, Config{}, post(c.path, c.request), 200, c.reply, c.end).Tokens
		if got.Input == 0 || (got.Output < maxOutput/10) != c.stopped {
			t.Errorf("%s: charged %+v", name, got)
		}
	}
}

func TestRequestsAreReadInEveryForm(t *testing.T) {
	text := []byte(`{"model":"gpt-5","max_tokens":7,"input":"` + strings.Repeat("x", 30000) + `"}`)
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write(text)
	zipper.Close()
	for coding, body := range map[string][]byte{"zstd": zstd.EncodeTo(nil, text), "gzip": zipped.Bytes()} {
		req := post("/v1/responses", string(body))
		req.Header.Set("Content-Encoding", coding)
		got := charged(t, Config{}, req, 200, "", io.ErrUnexpectedEOF)
		if got.Model != "gpt-5" || got.Tokens.Output != 7 || got.Tokens.Input != int64(len(text))/bytesPerToken+1 {
			t.Errorf("%s: %s was charged %+v", coding, got.Model, got.Tokens)
		}
	}
	if content, whole := inflate("zstd", zstd.EncodeTo(nil, make([]byte, 2*maxInflated))); whole || len(content) > maxInflated {
		t.Errorf("a bomb gave %d bytes", len(content))
	}
	image := post("/codex/images/generations", `{"prompt":"fox","background":"opaque","model":"gpt-image-2"}`) // as Codex sends it
	form := post("/v1/images/edits", "--b\r\nContent-Disposition: form-data; name=model\r\n\r\ngpt-image-2\r\n--b--\r\n")
	form.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	for _, req := range []*http.Request{image, form} {
		if got := charged(t, Config{}, req, 200, `{"usage":{"input_tokens":100,"output_tokens":1000}}`, io.EOF); got.USD != 0.0308 {
			t.Errorf("%s: %q was charged $%v", req.URL, got.Model, got.USD)
		}
	}
}

func TestWhatIsFree(t *testing.T) {
	for _, c := range []struct {
		path, request string
		status        int
	}{
		{"/v1/messages", `{"model":"gpt-5"}`, 529},
		{"/v1/messages/count_tokens", `{"model":"gpt-5"}`, 200},
		{"/v1/files", "bytes", 200},
	} {
		if got := charged(t, Config{}, post(c.path, c.request), c.status, `{"input_tokens":5}`, io.EOF); got.Kind != "" {
			t.Errorf("%+v: charged %+v", c, got)
		}
	}
	for _, sent := range []bool{false, true} {
		b := New(Config{Sink: new(audittest.Sink)})
		req := post("/v1/messages", `{"max_tokens":10}`)
		c, _ := b.Admit(req, model)
		if sent {
			_, _ = io.Copy(io.Discard, req.Body)
		}
		if c.Done(); (spent(b).Tokens > 0) != sent {
			t.Errorf("unanswered, sent=%v: spent %+v", sent, spent(b))
		}
	}
}

func FuzzCall(f *testing.F) {
	f.Add(`{"model":"m","n":1e99,"max_tokens":-1}`, `{"usage":{"input_tokens":1e300,"iterations":[{"output_tokens":5}]}}]]}`)
	f.Add(strings.Repeat("x", maxHead+10), "")
	f.Add(string(zstd.EncodeTo(nil, []byte(ask))), stream(`{"interaction":{"usage":{"total_input_tokens":1}}}`))
	f.Fuzz(func(t *testing.T, request, reply string) {
		b := New(Config{Sink: new(audittest.Sink)})
		req := post("/v1/messages", request)
		if strings.HasPrefix(request, "(") { // as a zstd frame does
			req.Header.Set("Content-Encoding", "zstd")
		}
		c, err := b.Admit(req, model)
		if err != nil {
			t.Fatal(err)
		}
		if sent, _ := io.ReadAll(req.Body); string(sent) != request {
			t.Fatal("the request's body changed")
		}
		if answer(c, req, 200, reply, io.EOF); spent(b).Tokens < 0 || spent(b).USD <= 0 {
			t.Errorf("spent %+v", spent(b))
		}
	})
}
