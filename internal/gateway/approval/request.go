package approval

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
)

// MaxBody is the largest body that can be held and shown.
const MaxBody = 4 << 20

// Request is something a workload may do only if a person agrees. All of its
// text may come from the sandbox.
type Request struct {
	Method  string   `json:"method,omitempty"` // empty for a connection
	Target  string   `json:"target"`           // a URL or host:port
	Rule    string   `json:"rule"`             // the policy path that asks
	Headers []string `json:"headers,omitempty"`
	Body    []byte   `json:"-"`
	// Scope is what an answer for the rest of the run covers.
	Scope string `json:"scope"`
}

// ForHost is a connection to a host that no rule lists.
func ForHost(hostPort string) Request {
	return Request{Target: hostPort, Rule: "network.unlisted", Scope: hostPort}
}

// ForHTTP reads all of req, and replaces its body with the bytes that were
// read, so that what is sent is what was shown. Call it before placeholders
// are swapped. The error is for the workload.
func ForHTTP(req *http.Request, url, rule string) (Request, error) {
	r := Request{Method: req.Method, Target: url, Rule: rule}
	bare, _, _ := strings.Cut(url, "?")
	r.Scope = req.Method + " " + bare
	if req.URL.RawQuery != "" {
		r.Target = bare + "?" + req.URL.RawQuery
	}
	if req.Header.Get("Upgrade") != "" {
		return r, fmt.Errorf("this request needs approval, and what a WebSocket will carry cannot be shown beforehand")
	}
	tooLong := fmt.Errorf("this request needs approval, and its body is over the %d MiB that can be shown", MaxBody>>20)
	if req.ContentLength > MaxBody {
		return r, tooLong
	}
	if req.Body != nil && req.Body != http.NoBody {
		var err error
		if r.Body, err = io.ReadAll(io.LimitReader(req.Body, MaxBody+1)); err != nil {
			return r, fmt.Errorf("read the request: %w", err)
		}
		if len(r.Body) > MaxBody {
			return r, tooLong
		}
		req.Body = io.NopCloser(bytes.NewReader(r.Body))
	}
	r.Headers = slices.Concat(fields("", req.Header), fields("(trailer) ", req.Trailer))
	return r, nil
}

func fields(mark string, h http.Header) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(h)) {
		for _, value := range h[name] {
			lines = append(lines, mark+name+": "+value)
		}
	}
	return lines
}

// Title is the request in one line of inert text.
func (r Request) Title() string {
	if r.Method == "" {
		return "connect to " + inert(r.Target)
	}
	return inert(r.Method + " " + r.Target)
}

// Lines is all of the request as inert text.
func (r Request) Lines() []string {
	lines := []string{r.Title()}
	for _, header := range r.Headers {
		lines = append(lines, inert(header))
	}
	if len(r.Body) > 0 {
		lines = append(lines, "")
		for line := range bytes.SplitSeq(r.Body, []byte("\n")) {
			lines = append(lines, inert(string(line)))
		}
	}
	return lines
}

// inert also spells out the characters that count as printable yet show nothing.
func inert(s string) string {
	var out strings.Builder
	for _, r := range plain.Line(s) {
		if r > unicode.MaxASCII && unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point, unicode.Zs) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
