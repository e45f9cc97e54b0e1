package relay

import (
	"bufio"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"sync"
)

// MaxMessage is the most bytes of one message, either way.
const MaxMessage = 16 << 20

// JSON-RPC's error codes.
const (
	codeParse    = -32700
	codeInvalid  = -32600
	codeNoMethod = -32601
	codeInternal = -32603
)

// message is a JSON-RPC message. Only what was read into it is passed on, so the
// other side cannot find a member in it that was not judged.
type message struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id,omitzero"`
	Method  string         `json:"method,omitzero"`
	Params  jsontext.Value `json:"params,omitzero"`
	Result  jsontext.Value `json:"result,omitzero"`
	Error   jsontext.Value `json:"error,omitzero"`
}

// parse refuses repeated names and broken Unicode, which parsers read differently.
func parse(line []byte) (message, error) {
	var m message
	if err := json.Unmarshal(line, &m); err != nil {
		return message{}, errors.New("this is not one JSON-RPC message, with each name once")
	}
	if m.ID != nil && !validID(m.ID) {
		return message{}, errors.New("an id must be a number or a short string")
	}
	answers := m.Result != nil || m.Error != nil
	if m.Method != "" && answers || m.Method == "" && (m.ID == nil || (m.Result == nil) == (m.Error == nil)) {
		return message{}, errors.New("this is not a request, a notification or an answer")
	}
	return m, nil
}

func validID(id jsontext.Value) bool {
	return len(id) <= 256 && id.IsValid() && (id.Kind() == '"' || id.Kind() == '0')
}

// parseFromServer leaves no request waiting for an answer that has come. It repairs
// broken Unicode, which a server makes when it cuts a text within a character, and
// turns any other bad answer into an error.
func parseFromServer(line []byte) (message, error) {
	m, err := parse(line)
	if err == nil {
		return m, nil
	}
	if repaired, repairErr := jsontext.AppendFormat(nil, line, jsontext.AllowInvalidUTF8(true)); repairErr == nil {
		if m, err = parse(repaired); err == nil {
			return m, nil
		}
	}
	if id, ok := idOf(line, false); ok {
		return failure(id, codeInternal, "the server's answer is malformed: "+err.Error()), nil
	}
	return message{}, err
}

// idOf finds the id in a request, or else an answer, that parse has refused.
func idOf(line []byte, request bool) (jsontext.Value, bool) {
	var m message
	if json.Unmarshal(line, &m, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil || !validID(m.ID) {
		return nil, false
	}
	if request && m.Method == "" || !request && (m.Method != "" || m.Version != "2.0") {
		return nil, false
	}
	return m.ID, true
}

// keyOf is the same for two spellings of an id.
func keyOf(id jsontext.Value) string {
	id = id.Clone()
	_ = id.Canonicalize() // what does not parse matches no id
	return string(id)
}

// encode is for values of our own types, whose parts were parsed as JSON.
func encode[T any](value T) jsontext.Value {
	data, _ := json.Marshal(value, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	return data
}

func failure(id jsontext.Value, code int, text string) message {
	if id == nil {
		id = jsontext.Value("null")
	}
	return message{ID: id, Error: encode(struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}{code, "glassroom: " + text})}
}

// toolFailure is a result, not a protocol error, so that the model gets to read it.
func toolFailure(id jsontext.Value, text string) message {
	type content struct {
		Type string `json:"type"`
		Text string `json:"text"`
	}
	return message{ID: id, Result: encode(struct {
		ResultType string    `json:"resultType"`
		Content    []content `json:"content"`
		IsError    bool      `json:"isError"`
	}{"complete", []content{{"text", "glassroom: " + text}}, true})}
}

// peer is one side of the relay, with a message on each line.
type peer struct {
	mu  sync.Mutex
	out io.Writer
}

// send drops errors: a side that has gone is noticed by its reader.
func (p *peer) send(m message) {
	m.Version = "2.0"
	line := append(encode(m), '\n')
	p.mu.Lock()
	defer p.mu.Unlock()
	_, _ = p.out.Write(line)
}

// readLines hands over each line that is not empty, until in ends.
func readLines(in io.Reader, who string, take func([]byte)) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, MaxMessage)
	for lines.Scan() {
		if len(lines.Bytes()) > 0 {
			take(lines.Bytes())
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the MCP %s sent a message of over %d MiB", who, MaxMessage>>20)
	}
	return lines.Err()
}
