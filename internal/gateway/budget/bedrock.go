package budget

import (
	"encoding/binary"
	json "encoding/json/v2"
	"net/http"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// bedrockCall reads /model/ID/OPERATION. The id may be an ARN, which has slashes.
func bedrockCall(req *http.Request) (model, operation string) {
	_, rest, found := strings.Cut(path.Clean("/"+req.URL.Path), "/model/")
	model, operation, _ = strings.CutLast(rest, "/")
	if !found || strings.Contains(req.URL.Path, ";") {
		return "", ""
	}
	return model, operation
}

// classifyBedrock knows only direct model calls. Guardrails, agents, jobs and the like state no cost.
func classifyBedrock(req *http.Request) class {
	usual := classify(req)
	if req.Method != http.MethodPost || usual == unmeterable {
		return usual
	}
	switch _, operation := bedrockCall(req); operation {
	case "invoke", "invoke-with-response-stream", "converse", "converse-stream":
		return generation
	case "count-tokens":
		return free
	}
	if hasAnySuffix(req.URL.Path, "/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens") {
		return usual
	}
	return unmeterable
}

// readBedrock notes what Bedrock takes from a request's head, and not from its body.
func (o *modelRequest) readBedrock(req *http.Request) {
	model, operation := bedrockCall(req)
	if model == "" {
		return
	}
	o.model = model[:min(len(model), maxName)]
	o.streamed, o.immediate = strings.HasSuffix(operation, "-stream"), operation == "invoke"
	if tier := req.Header.Get("X-Amzn-Bedrock-Service-Tier"); tier != "" {
		o.tier = tier
	}
}

// bedrockName matches the likes of us.anthropic.claude-haiku-4-5-20251001-v1:0.
var bedrockName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:[a-z-]+\.)?(?:anthropic|openai)\.(.+?)(?:-v\d+(?::\d+)?)?$`)
})

// readBedrockHeader takes the counts that come with every whole answer of InvokeModel, whatever the model's own form.
func (r *reply) readBedrockHeader(h http.Header) {
	r.framed = strings.HasPrefix(strings.ToLower(h.Get("Content-Type")), "application/vnd.amazon.eventstream")
	for kind, to := range map[string]*count{
		"Input": &r.report.MetricsInput, "Output": &r.report.MetricsOutput,
		"Cache-Read-Input": &r.report.MetricsCacheRead, "Cache-Write-Input": &r.report.MetricsCacheWrite,
	} {
		if n, err := strconv.ParseUint(h.Get("X-Amzn-Bedrock-"+kind+"-Token-Count"), 10, 40); err == nil && n > 0 && !r.framed {
			*to, r.final = count(n), true
		}
	}
}

const (
	// An event starts with its length, that of its headers and a checksum, and ends with another.
	eventPrelude, eventEnd = 12, 4
	// maxEvent bounds an event that is read. A larger one has an image or the like, and is skipped.
	maxEvent = 256 << 10
)

// eventStream splits AWS's binary stream of events.
type eventStream struct {
	event []byte
	skip  int64 // what is left of an event that is too large
}

// feed passes on the JSON of each event that chunk completes.
func (s *eventStream) feed(chunk []byte, each func(payload []byte)) {
	for len(chunk) > 0 {
		skipped := min(s.skip, int64(len(chunk)))
		s.skip, chunk = s.skip-skipped, chunk[skipped:]
		if !s.fill(&chunk, eventPrelude) {
			return
		}
		size, headers := int64(binary.BigEndian.Uint32(s.event)), int64(binary.BigEndian.Uint32(s.event[4:]))
		if size > maxEvent || size < eventPrelude+headers+eventEnd {
			s.skip, s.event = max(0, size-eventPrelude), s.event[:0]
			continue
		}
		if !s.fill(&chunk, int(size)) {
			return
		}
		payload := s.event[eventPrelude+headers : size-eventEnd]
		// InvokeModel wraps the model's own event in base64.
		var wrapped struct {
			Bytes []byte `json:"bytes"`
		}
		if json.Unmarshal(payload, &wrapped) == nil && wrapped.Bytes != nil {
			payload = wrapped.Bytes
		}
		each(payload)
		s.event = s.event[:0]
	}
}

// fill moves bytes from chunk until the event has size of them, and reports whether it has.
func (s *eventStream) fill(chunk *[]byte, size int) bool {
	n := min(max(0, size-len(s.event)), len(*chunk))
	s.event, *chunk = append(s.event, (*chunk)[:n]...), (*chunk)[n:]
	return len(s.event) >= size
}
