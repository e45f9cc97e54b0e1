package contexts

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"
)

// A driver shares its stdout and stderr with the code and the code's children, so
// their output needs no relay and keeps its order. Among it the driver puts frames:
//
//	0x1e TAG KIND PAYLOAD \n
//
// TAG is random, so that no output is a frame by accident; it is not a secret. A
// frame is one write of at most PIPE_BUF bytes, which no other writer can split.
const (
	frameStart = 0x1e
	maxFrame   = 4096

	frameBegin   = 'B' // on both streams: the code starts, and can be interrupted
	frameEnd     = 'E' // on both streams: the driver waits for a request
	frameFirst   = '<' // the first piece of a JSON message
	frameMore    = '+' // a further piece
	frameResult  = 'R' // the pieces are a Result
	frameFailure = 'F' // the pieces are a Failure
)

type stream int

const (
	standardOutput stream = iota
	standardError
)

type itemKind int

const (
	itemBegin itemKind = iota
	itemOutput
	itemFailure
	itemEnd
	itemGarbled // nothing follows it
)

// item is one thing that a stream said.
type item struct {
	kind    itemKind
	stream  stream
	output  Output
	size    int // of output, as it was written
	failure *Failure
}

// parser splits one stream into items. Between writes it keeps less than a frame,
// and a message of at most MaxResult.
type parser struct {
	marker  []byte
	stream  stream
	deliver func(item)

	pending  []byte // what may be the start of a frame or of a character
	message  []byte
	oversize bool
	idle     bool // between executions, when output is dropped
	garbled  bool
}

func newParser(tag string, from stream, deliver func(item)) *parser {
	return &parser{marker: append([]byte{frameStart}, tag...), stream: from, deliver: deliver}
}

// Write never fails, so that a background process is not hurt by having no reader.
func (p *parser) Write(data []byte) (int, error) {
	rest := data
	if len(p.pending) > 0 {
		rest = append(p.pending, data...)
	}
	for !p.garbled {
		at := bytes.Index(rest, p.marker)
		if at < 0 {
			whole := len(rest) - p.unfinished(rest)
			p.text(rest[:whole])
			rest = rest[whole:]
			break
		}
		p.text(rest[:at])
		rest = rest[at:]
		end := bytes.IndexByte(rest[:min(len(rest), maxFrame)], '\n')
		if end < 0 && len(rest) < maxFrame {
			break
		}
		if end <= len(p.marker) || !p.frame(rest[len(p.marker)], rest[len(p.marker)+1:end]) {
			p.garbled = true
			p.deliver(item{kind: itemGarbled})
		}
		rest = rest[end+1:]
	}
	if p.garbled {
		rest, p.message = nil, nil
	}
	p.pending = bytes.Clone(rest)
	return len(data), nil
}

// unfinished counts the last bytes that the next write may make a marker or a character.
func (p *parser) unfinished(data []byte) int {
	for n := min(len(data), len(p.marker)); n > 0; n-- {
		tail := data[len(data)-n:]
		if bytes.HasPrefix(p.marker, tail) || !utf8.FullRune(tail) {
			return n
		}
	}
	return 0
}

func (p *parser) text(data []byte) {
	if len(data) == 0 || p.idle {
		return
	}
	text := strings.ToValidUTF8(string(data), "\uFFFD")
	output := Output{Stdout: text}
	if p.stream == standardError {
		output = Output{Stderr: text}
	}
	p.deliver(item{kind: itemOutput, output: output, size: len(text)})
}

// frame reports whether the frame is well formed.
func (p *parser) frame(kind byte, payload []byte) bool {
	switch kind {
	case frameBegin:
		p.idle = false
		p.deliver(item{kind: itemBegin, stream: p.stream})
		return true
	case frameEnd:
		if !p.idle {
			p.idle = true
			p.deliver(item{kind: itemEnd, stream: p.stream})
		}
		return true
	}
	if p.stream != standardOutput {
		return false
	}
	switch kind {
	case frameFirst: // an interrupt may have cut the last message short
		p.message, p.oversize = nil, false
		fallthrough
	case frameMore:
		if p.oversize = p.oversize || len(p.message)+len(payload) > MaxResult; p.oversize {
			p.message = nil
		} else {
			p.message = append(p.message, payload...)
		}
	case frameResult, frameFailure:
		if !p.idle {
			p.deliver(p.decode(kind))
		}
		p.message, p.oversize = nil, false
	default:
		return false
	}
	return true
}

// decode spares the context a bad message, which an object's own _repr_ method can cause.
func (p *parser) decode(kind byte) item {
	valid := utf8.Valid(p.message)
	if kind == frameFailure {
		failure := new(Failure)
		if !valid || json.Unmarshal(p.message, failure) != nil {
			failure = &Failure{Name: "Error", Value: "the code failed, with an error that is too large or malformed"}
		}
		return item{kind: itemFailure, failure: failure}
	}
	output := Output{Result: new(Result)}
	if p.oversize {
		output = note(fmt.Sprintf("a result of over %d MiB is left out; write it to a file", MaxResult>>20))
	} else if !valid || json.Unmarshal(p.message, output.Result) != nil {
		output = note("a malformed result is left out")
	}
	return item{kind: itemOutput, output: output, size: len(p.message)}
}
