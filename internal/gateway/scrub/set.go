// Package scrub masks credentials in text that crosses the wall, and screens
// fetched text for content aimed at a model. It runs in the supervisor.
//
// A mask is as long as what it covers, so Content-Length and the framing of
// gRPC and WebSocket stay valid.
package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/glassroom-sandbox/glassroom/internal/base/mask"
)

// minEncoded is the length of the shortest encoding of a value that is masked.
const minEncoded = 8

// Set is the values to mask. The zero Set is empty, a nil one masks nothing,
// and values may be added while streams are being filtered.
type Set struct {
	mu    sync.Mutex // serialises Add
	forms atomic.Pointer[[][]byte]
}

// Add masks value from now on, as it is and in its usual encodings.
func (s *Set) Add(value string) {
	if len(value) < mask.MinValue {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	forms := slices.Clone(s.load())
	for _, form := range encodings(value) {
		known := slices.ContainsFunc(forms, func(f []byte) bool { return string(f) == form })
		if !known && (form == value || len(form) >= minEncoded) {
			forms = append(forms, []byte(form))
		}
	}
	s.forms.Store(&forms)
}

// Remove stops masking a value that opens nothing any more.
func (s *Set) Remove(value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gone := encodings(value)
	forms := slices.DeleteFunc(slices.Clone(s.load()), func(form []byte) bool { return slices.Contains(gone, string(form)) })
	s.forms.Store(&forms)
}

func (s *Set) load() [][]byte {
	if s == nil {
		return nil
	}
	if forms := s.forms.Load(); forms != nil {
		return *forms
	}
	return nil
}

// encodings lists the spellings in which a server is likely to repeat value.
func encodings(value string) []string {
	quoted, _ := json.Marshal(value) // a string always marshals
	inJSON := string(quoted[1 : len(quoted)-1])
	plainJSON := strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(inJSON)
	inQuery := url.QueryEscape(value)
	inHex := hex.EncodeToString([]byte(value))
	forms := []string{
		value,
		inJSON, plainJSON, strings.ReplaceAll(plainJSON, "/", `\/`),
		inQuery, lowerEscapes(inQuery), url.PathEscape(value),
		strings.ReplaceAll(inQuery, "+", "%20"), strings.ReplaceAll(inQuery, "%2F", "/"),
		strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;").Replace(value),
		inHex, strings.ToUpper(inHex),
	}
	// Inside a longer base64 text, such as a Basic header, the value starts at
	// one of three offsets. Each form is the characters that it alone decides.
	for offset := range 3 {
		data := append(make([]byte, offset), value...)
		first, end := (offset*8+5)/6, len(data)*8/6
		forms = append(forms,
			base64.RawStdEncoding.EncodeToString(data)[first:end],
			base64.RawURLEncoding.EncodeToString(data)[first:end])
	}
	return forms
}

func lowerEscapes(s string) string {
	b := []byte(s)
	for i := 0; i+2 < len(b); i++ {
		if b[i] == '%' {
			copy(b[i+1:], bytes.ToLower(b[i+1:i+3]))
		}
	}
	return string(b)
}

// mark masks in out every value that raw contains.
func (s *Set) mark(raw, out []byte) mask.Tail {
	return mask.Values(s.load(), raw, out)
}

// Mask masks the values in a whole message, in place.
func (s *Set) Mask(message []byte) {
	if len(s.load()) > 0 {
		s.mark(bytes.Clone(message), message)
	}
}

// String returns text with the values masked.
func (s *Set) String(text string) string {
	if len(s.load()) == 0 {
		return text
	}
	out := []byte(text)
	s.mark([]byte(text), out)
	return string(out)
}

// Header masks the values in h, and drops a field whose name contains one.
func (s *Set) Header(h http.Header) {
	forms := s.load()
	if len(forms) == 0 {
		return
	}
	for name, values := range h {
		// Names arrive with their letter case changed.
		if slices.ContainsFunc(forms, func(form []byte) bool {
			return len(form) >= minEncoded && len(form) <= len(name) &&
				strings.Contains(strings.ToLower(name), strings.ToLower(string(form)))
		}) {
			delete(h, name)
			continue
		}
		for i, value := range values {
			values[i] = s.String(value)
		}
	}
}
