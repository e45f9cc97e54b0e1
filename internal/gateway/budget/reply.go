package budget

import (
	"encoding/json/jsontext"
	json "encoding/json/v2"
)

const (
	maxName   = 128      // bytes kept of a key or a model's name
	maxReport = 64 << 10 // bytes kept of a usage object

	// bedrockMetrics is the report that Bedrock adds to the last event of any model's stream.
	bedrockMetrics = "amazon-bedrock-invocationMetrics"
)

// reply picks usage out of a model's answer as it passes, in constant memory.
// It reads JSON values one after another and skips what lies between them,
// which serves a plain body, Gemini's streamed array and server-sent events.
//
// Only the members of an answer, or of its "message", "response" or
// "interaction", are believed. Anything deeper may be the model's own words.
type reply struct {
	report    report
	final     bool // the vendor's closing report has been seen
	model     string
	tier      string
	textBytes int64 // of generated text, for an estimate when usage is missing
	searches  int64 // OpenAI's web searches, which its report leaves out

	// kind and lane are the "type" and "stream_id" of an event.
	kind, lane string

	framed bool // the values come in frames
	frames eventStream

	events bool // a blank line ends a value, however broken
	field  int  // how much of eventField has just been read between values

	depth    int    // of objects and arrays, from the answer's own braces
	outer    string // the answer's member that is being read
	key      string // the key whose value comes next
	inString bool
	escaped  bool
	word     []byte // the start of the current or last string
	wordLen  int64
	lineEnds int

	capture      []byte // the usage object being read; nil when there is none
	captureDepth int
}

func (r *reply) feed(chunk []byte) {
	if !r.framed {
		r.feedText(chunk)
		return
	}
	r.frames.feed(chunk, func(payload []byte) {
		r.endValue()
		r.feedText(payload)
	})
}

// endValue forgets a value that was left open.
func (r *reply) endValue() { r.depth, r.inString, r.escaped, r.capture = 0, false, false, nil }

func (r *reply) feedText(chunk []byte) {
	for _, c := range chunk {
		if r.capture != nil && len(r.capture) < maxReport {
			r.capture = append(r.capture, c)
		}
		if c == '\n' {
			if r.lineEnds++; r.events && r.lineEnds == 2 {
				r.endValue()
			}
		} else if c != '\r' {
			r.lineEnds = 0
		}
		switch {
		case r.inString:
			r.stringByte(c)
		case r.depth > 0 || c == '{':
			r.structure(c)
		case !r.events:
			r.sniff(c)
		}
	}
}

const eventField = "data:"

// sniff knows server-sent events by their form, since ChatGPT's Codex endpoint
// sends them with no Content-Type.
func (r *reply) sniff(c byte) {
	if c != eventField[r.field] {
		r.field = 0
		return
	}
	r.field++
	r.events = r.field == len(eventField)
}

func (r *reply) stringByte(c byte) {
	if c == '"' && !r.escaped {
		r.inString = false
		r.endString()
		return
	}
	r.escaped = c == '\\' && !r.escaped
	if r.wordLen++; len(r.word) < maxName {
		r.word = append(r.word, c)
	}
}

func (r *reply) structure(c byte) {
	switch c {
	case '"':
		r.inString, r.word, r.wordLen = true, r.word[:0], 0
	case ':':
		r.key = string(r.word)
		if r.depth == 1 {
			r.outer = r.key
		}
	case ',':
		r.key = ""
	case '{', '[':
		if c == '{' && r.isAtUsageDepth() && (r.key == "usage" || r.key == "usageMetadata" || r.key == bedrockMetrics) {
			r.capture, r.captureDepth = []byte{c}, r.depth
		}
		r.depth++
		r.key = ""
	case '}', ']':
		r.depth--
		r.key = ""
		if r.capture != nil && r.depth == r.captureDepth {
			r.endReport()
		}
	}
}

func (r *reply) isAtUsageDepth() bool {
	return r.depth == 1 || r.depth == 2 && (r.outer == "message" || r.outer == "response" || r.outer == "interaction")
}

func (r *reply) endString() {
	switch r.key {
	case "model", "modelVersion":
		if r.isAtUsageDepth() {
			r.model = string(r.word)
		}
	case "type":
		if r.depth == 1 {
			r.kind = string(r.word)
		}
		inStream := r.depth == 1 && r.kind == "response.web_search_call.completed"
		if inStream || r.depth == 3 && r.outer == "output" && string(r.word) == "web_search_call" {
			r.searches++
		}
	case "stream_id":
		if r.depth == 1 {
			r.lane = string(r.word)
		}
	case "service_tier":
		if r.isAtUsageDepth() {
			r.tier = string(r.word)
		}
	case "text", "content", "delta", "thinking", "reasoning", "reasoning_content", "arguments", "partial_json":
		r.textBytes += r.wordLen
	}
}

func (r *reply) endReport() {
	err := json.Unmarshal(r.capture, &r.report, jsontext.AllowDuplicateNames(true))
	r.capture = nil
	if err != nil || r.report.usage() == (usage{}) {
		return
	}
	// Anthropic opens a stream with a report inside "message", and Gemini puts
	// one in every chunk or step: neither says that the call is over.
	switch r.outer {
	case "usage", "response", bedrockMetrics:
		r.final = r.final || !r.report.running()
	case "interaction":
		r.final = r.final || r.report.StepsOutput > 0
	}
}
