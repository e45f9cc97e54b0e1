package sinks

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/retryafter"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// cause is why a sink refused a batch, which decides what becomes of the batch.
type cause int

const (
	// outage passes by itself, so the batch is sent again.
	outage cause = iota
	// badSetting is a wrong token or address. No batch would do, so all wait for the user.
	badSetting
	// badContent is the fault of some event. The same batch would be refused for ever.
	badContent
)

const (
	// settingWait spares a sink that refuses everything, yet lets a long run notice that it was fixed.
	settingWait = 5 * time.Minute
	// maxWait bounds Retry-After.
	maxWait = time.Hour
)

// refusal is an HTTP answer other than success.
type refusal struct {
	status int
	cause  cause
	said   string    // the sink's own explanation, if any
	until  time.Time // nothing is to be sent before this
}

func (r *refusal) Error() string {
	return fmt.Sprintf("it answered %d %s%s", r.status, http.StatusText(r.status), inParentheses(r.said))
}

func (r *refusal) advice() string {
	if r.status == http.StatusUnauthorized || r.status == http.StatusForbidden {
		return "check its token"
	}
	return "check that it takes events at that URL"
}

func inParentheses(said string) string {
	if said == "" {
		return ""
	}
	return " (" + said + ")"
}

// causeOf follows OTLP, which retries four statuses and no others. Webhooks have
// no such rule, and one that fails with 500 usually recovers.
func causeOf(sink policy.SinkType, status int) cause {
	switch status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return outage
	case http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return badContent
	}
	switch {
	case sink != policy.SinkOTLP && (status >= 500 || status == http.StatusRequestTimeout):
		return outage
	case status == http.StatusInternalServerError: // it may not be retried, and waiting would block all later events
		return badContent
	}
	return badSetting
}

func (p *poster) refusalOf(resp *http.Response, reply []byte) *refusal {
	r := &refusal{status: resp.StatusCode, cause: causeOf(p.sink.Type, resp.StatusCode)}
	var status struct {
		Message string `json:"message"`
	}
	if json.Unmarshal(reply, &status) == nil {
		r.said = p.quote(status.Message)
	} else if !strings.Contains(resp.Header.Get("Content-Type"), "html") {
		r.said = p.quote(string(reply))
	}
	switch r.cause {
	case outage:
		if wait := retryafter.Wait(resp.Header, maxWait); wait > 0 {
			r.until = time.Now().Add(wait)
		}
	case badSetting:
		r.until = time.Now().Add(settingWait)
	}
	return r
}

// quote makes a sink's words fit for a message. Sinks repeat what they were
// sent, and a webhook's path is often its password.
func (p *poster) quote(text string) string {
	private := []string{p.sink.Token}
	if u, err := url.Parse(p.sink.URL); err == nil {
		private = append(private, u.RawQuery, strings.Trim(u.EscapedPath(), "/"), strings.Trim(u.Path, "/"))
	}
	for _, part := range private {
		if part != "" {
			text = strings.ReplaceAll(text, part, "***")
		}
	}
	return plain.Line(fmt.Sprintf("%.200s", strings.TrimSpace(text)))
}

// partial is OTLP's answer to a batch that was taken, but with some events
// rejected or with a warning. It does not say which, and forbids another try.
type partial struct {
	rejected int
	said     string
}

func (p *partial) Error() string { return "it took only part of a batch" + inParentheses(p.said) }

func (p *poster) partialSuccess(reply []byte, sent int) error {
	var answer struct {
		PartialSuccess struct {
			Rejected json.Number `json:"rejectedLogRecords"` // with or without quotes
			Message  string      `json:"errorMessage"`
		} `json:"partialSuccess"`
	}
	_ = json.Unmarshal(reply, &answer) // many receivers send no body
	rejected, _ := answer.PartialSuccess.Rejected.Int64()
	if rejected <= 0 && answer.PartialSuccess.Message == "" {
		return nil
	}
	return &partial{int(min(max(rejected, 0), int64(sent))), p.quote(answer.PartialSuccess.Message)}
}
