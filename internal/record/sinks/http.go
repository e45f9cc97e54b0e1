package sinks

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxReply is how much of an answer is read.
const maxReply = 64 << 10

// poster sends batches by HTTP POST.
type poster struct {
	sink     Sink
	hostname string
	client   func() *http.Client
	used     atomic.Bool
}

func (c Config) tls() *tls.Config {
	if c.Roots == nil {
		return &tls.Config{}
	}
	return &tls.Config{RootCAs: c.Roots()}
}

func newPoster(config Config, sink Sink) *poster {
	if u, err := url.Parse(sink.URL); err == nil && sink.Type == policy.SinkOTLP && strings.Trim(u.Path, "/") == "" {
		u.Path = "/v1/logs"
		sink.URL = u.String()
	}
	// Loading the roots is slow, and a webhook for alerts is seldom called.
	return &poster{sink: sink, hostname: config.Hostname, client: sync.OnceValue(func() *http.Client {
		transport := &http.Transport{IdleConnTimeout: 30 * time.Second, ForceAttemptHTTP2: true}
		if strings.HasPrefix(strings.ToLower(sink.URL), "https:") {
			transport.TLSClientConfig = config.tls()
		}
		if config.Proxy != nil {
			transport.Proxy = func(r *http.Request) (*url.URL, error) { return config.Proxy(r.URL) }
		}
		// A redirect would send the record somewhere that the policy does not name.
		return &http.Client{
			Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
	})}
}

func (p *poster) encode(batch []entry) (contentType string, body []byte, err error) {
	switch p.sink.Type {
	case policy.SinkOTLP:
		body, err = encodeOTLP(p.hostname, batch)
		return "application/json", body, err
	case Alerts:
		body, err = encodeAlert(p.hostname, batch[0].Event)
		return "application/json", body, err
	}
	for _, e := range batch {
		body = append(append(body, e.line...), '\n')
	}
	return "application/x-ndjson", body, nil
}

// encodeAlert adds the "text" that chat services show. The workload chose part
// of it, so it can neither mention anyone nor leave its quotation.
func encodeAlert(hostname string, e audit.Event) ([]byte, error) {
	said := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "'").Replace(fmt.Sprintf("%.500s", timeline.Describe(e)))
	return json.Marshal(struct {
		Text string `json:"text"`
		Host string `json:"host"`
		audit.Event
	}{fmt.Sprintf("Glassroom alert in run %s on %s: `%s`", e.Run, hostname, said), hostname, e})
}

func (p *poster) send(ctx context.Context, batch []entry) error {
	contentType, body, err := p.encode(batch)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.sink.URL, bytes.NewReader(body))
	if err != nil {
		return withoutURL(err)
	}
	req.Header.Set("Content-Type", contentType)
	req.Header.Set("User-Agent", "glassroom")
	if p.sink.Token != "" {
		req.Header.Set("Authorization", "Bearer "+p.sink.Token)
	}
	p.used.Store(true)
	resp, err := p.client().Do(req)
	if err != nil {
		return withoutURL(err)
	}
	defer resp.Body.Close()
	reply, _ := io.ReadAll(io.LimitReader(resp.Body, maxReply)) // the status decides without it
	if resp.StatusCode/100 != 2 {
		return p.refusalOf(resp, reply)
	}
	if p.sink.Type == policy.SinkOTLP {
		return p.partialSuccess(reply, len(batch))
	}
	return nil
}

func (p *poster) close() {
	if p.used.Load() {
		p.client().CloseIdleConnections()
	}
}

// withoutURL keeps a webhook's path, which is often its password, out of messages.
func withoutURL(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	}
	return err
}
