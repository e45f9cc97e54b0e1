package budget

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/audittest"
)

var bedrock = Target{Host: "llm.test", API: "bedrock"}

// framed leaves the checksums zero, as they are not read.
func framed(payloads ...string) (stream string) {
	const headers = `{"usage":{"inputTokens":999}}`
	for _, payload := range payloads {
		prelude := binary.BigEndian.AppendUint32(nil, uint32(16+len(headers)+len(payload)))
		stream += string(binary.BigEndian.AppendUint32(prelude, uint32(len(headers)))) + "\x00\x00\x00\x00" + headers + payload + "\x00\x00\x00\x00"
	}
	return stream
}

func wrapped(event string) string {
	return fmt.Sprintf(`{"bytes":%q,"p":"abc"}`, base64.StdEncoding.EncodeToString([]byte(event)))
}

func TestBedrockUsage(t *testing.T) {
	const haiku = "/model/us.anthropic.claude-haiku-4-5-20251001-v1%3A0/"
	events := http.Header{"Content-Type": {"application/vnd.amazon.eventstream"}}
	for name, c := range map[string]struct {
		path, reply string
		header      http.Header
		tokens      audit.Tokens
		usd         float64
	}{
		"converse": {
			haiku + "converse", `{"usage":{"inputTokens":10,"outputTokens":20,"cacheReadInputTokens":100,"cacheWriteInputTokens":30,` +
				`"cacheDetails":[{"ttl":"1h","inputTokens":10},{"ttl":"5m","inputTokens":20}]}}`, nil,
			audit.Tokens{Input: 10, Output: 20, CacheRead: 100, CacheWrite: 30}, (10 + 20*5 + 100*0.1 + 10*2 + 20*1.25) / 1e6,
		},
		"a stream, after an event that is too large": {
			haiku + "converse-stream", framed(strings.Repeat(" ", maxEvent), `{"delta":{"text":"`, `{"usage":{"inputTokens":10,"outputTokens":20}}`),
			events, audit.Tokens{Input: 10, Output: 20}, (10 + 20*5) / 1e6,
		},
		"Claude's events and Bedrock's metrics count once": {
			"/model/global.anthropic.claude-sonnet-4-6/invoke-with-response-stream", framed(
				wrapped(`{"message":{"usage":{"input_tokens":10,"cache_read_input_tokens":100}}}`), wrapped(`{"usage":{"output_tokens":20}}`),
				wrapped(`{"amazon-bedrock-invocationMetrics":{"inputTokenCount":10,"outputTokenCount":20,"cacheReadInputTokenCount":100}}`)),
			events, audit.Tokens{Input: 10, Output: 20, CacheRead: 100}, (10*3 + 20*15 + 100*0.3) / 1e6,
		},
		"another model's stream": {
			"/model/meta.llama3/invoke-with-response-stream",
			framed(wrapped(`{"generation":"a","amazon-bedrock-invocationMetrics":{"inputTokenCount":10,"outputTokenCount":20}}`)),
			events, audit.Tokens{Input: 10, Output: 20}, (10*30 + 20*180) / 1e6,
		},
		"counts in the header": {
			"/model/amazon.titan-embed-text-v2:0/invoke", `{"embedding":[1]}`, http.Header{"X-Amzn-Bedrock-Input-Token-Count": {"10"}},
			audit.Tokens{Input: 10}, 10 * 30 / 1e6,
		},
	} {
		var sink audittest.Sink
		call, err := New(Config{Sink: &sink}).Admit(post(c.path, `{"model":"gpt-4o-mini"}`), bedrock)
		if err != nil {
			t.Fatal(err)
		}
		resp := &http.Response{StatusCode: http.StatusOK, Header: c.header, Body: io.NopCloser(iotest.OneByteReader(strings.NewReader(c.reply)))}
		call.Meter(resp)
		_, _ = io.Copy(io.Discard, resp.Body)
		if got := append(sink.Of(audit.Usage), audit.Event{})[0]; got.Tokens != c.tokens || math.Abs(got.USD-c.usd) > 1e-9 {
			t.Errorf("%s: charged $%v for %+v, and want $%v", name, got.USD, got.Tokens, c.usd)
		}
	}
}

func TestCloudCallsThatABudgetCannotCount(t *testing.T) {
	const project = "/v1/projects/p/locations/global/"
	vertex := Target{Host: "llm.test", API: "vertex"}
	for _, c := range []struct {
		target Target
		path   string
		status int
	}{
		{bedrock, "/model/m/invoke", 0},
		{bedrock, "/model/m/count-tokens", 0},
		{bedrock, "/openai/v1/chat/completions", 0},
		{bedrock, "/model/m/invoke-with-bidirectional-stream", 403},
		{bedrock, "/async-invoke", 403},
		{bedrock, "/model-invocation-job", 403},
		{bedrock, "/guardrail/g/version/1/apply", 403},
		{vertex, project + "publishers/anthropic/models/claude-haiku-4-5@20251001:rawPredict", 0},
		{vertex, project + "batchPredictionJobs", 403},
		{vertex, "/google.cloud.aiplatform.v1.PredictionService/GenerateContent", 403},
	} {
		call, err := open(t, Config{Limit: Spend{USD: 1}}).Admit(post(c.path, "{}"), c.target)
		if call.Done(); status(err) != c.status {
			t.Errorf("%s: %v", c.path, err)
		}
	}
}

func FuzzEventStream(f *testing.F) {
	f.Add([]byte(framed(wrapped("{}"), "{}")), uint8(5))
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		var whole, pieces eventStream
		var want, got []string
		whole.feed(data, func(payload []byte) { want = append(want, string(payload)) })
		for piece := range slices.Chunk(data, int(size)+1) {
			pieces.feed(piece, func(payload []byte) { got = append(got, string(payload)) })
		}
		if !slices.Equal(got, want) {
			t.Errorf("in pieces %q, and whole %q", got, want)
		}
	})
}
