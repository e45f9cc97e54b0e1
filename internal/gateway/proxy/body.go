package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/gitwire"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/quota"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/schema"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	// maxInMemory bounds all the bodies that are in memory to be checked.
	maxInMemory = 64 << 20
	// drainTime is how long a client that has been answered may go on sending.
	drainTime = 5 * time.Second
)

// requestBody is a client's body, counted and bounded. A transport may still
// be reading it when the response has ended.
type requestBody struct {
	upload *quota.Upload
	limit  policy.Size // zero sets none
	rule   string

	sent    atomic.Int64
	ended   atomic.Bool // read to its end
	failed  atomic.Bool // read to its end, or to an error of the client's
	refused atomic.Pointer[denial]

	mu     sync.Mutex
	source io.Reader // nil once the exchange is over
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if refusal := b.refusal(); refusal != nil {
		return 0, refusal
	}
	if b.source == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.source.Read(p)
	b.ended.Store(errors.Is(err, io.EOF))
	b.failed.Store(err != nil)
	if b.limit > 0 && b.sent.Load()+int64(n) > int64(b.limit) {
		b.refused.Store(deny(b.rule+".max_body", "the body is over "+b.limit.String()))
		return 0, b.refusal()
	}
	if err := b.upload.Take(int64(n)); err != nil {
		b.refused.Store(asDenial(err))
		return 0, b.refusal()
	}
	b.sent.Add(int64(n))
	return n, err
}

func (b *requestBody) Close() error { return nil }

// refusal returns why reading was stopped. Transports do not always say.
func (b *requestBody) refusal() error {
	if d := b.refused.Load(); d != nil {
		return d
	}
	return nil
}

const decoyRule = "guard.decoys"

// decoyWatch reads a requestBody through the broker's search for decoys. An
// error that is not the body's own is the broker's refusal.
type decoyWatch struct {
	io.ReadCloser
	body *requestBody
}

func (w decoyWatch) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && (w.body.ended.Load() || !w.body.failed.Load()) {
		w.body.refused.CompareAndSwap(nil, deny(decoyRule, err.Error()))
	}
	return n, err
}

// finishBody takes the body back from the transport. Many clients of HTTP/1
// read nothing until they have sent everything, and would lose an early answer
// if the connection closed under them, so the rest is read and dropped.
func (x *exchange) finishBody(broken bool) {
	if x.body.ended.Load() || x.in.ProtoMajor != 1 {
		return
	}
	control, wait := http.NewResponseController(x.w), drainTime
	if broken || x.w.Header().Get("Content-Length") == "" {
		wait = 0 // The client cannot tell that the answer is complete until we return.
	}
	_ = control.Flush()
	_ = control.SetReadDeadline(time.Now().Add(wait))
	x.body.mu.Lock()
	x.body.source = nil
	x.body.mu.Unlock()
	_, _ = io.Copy(io.Discard, x.in.Body)
}

// readToMemory reads up to limit bytes, and one more if there are more, into memory
// that stays counted until the exchange ends.
func (x *exchange) readToMemory(r io.Reader, limit int64) ([]byte, error) {
	const step = 64 << 10
	var body bytes.Buffer
	for r = io.LimitReader(r, limit+1); ; {
		n, err := io.CopyN(&body, r, step)
		if err := x.countMemory(n); err != nil {
			return nil, err
		}
		switch {
		case errors.Is(err, io.EOF):
			return body.Bytes(), nil
		case err != nil:
			return nil, err
		}
	}
}

// countMemory counts n bytes until the exchange ends.
func (x *exchange) countMemory(n int64) error {
	x.ownInMemory += n
	if x.inMemory.Add(n) > maxInMemory {
		return busy("too many bodies are being checked at once")
	}
	return nil
}

// judgeBody applies the conditions that need the whole body, so that no part
// of one that fails them is sent.
func (x *exchange) judgeBody() error {
	d := &x.decision
	bounded := d.MaxBody > 0 && d.MaxBody <= schema.MaxBody && x.in.ContentLength < 0 && !isGRPC(x.in.Header)
	if len(d.BodySchemas) == 0 && !bounded {
		return nil
	}
	body, err := x.readToMemory(x.out.Body, schema.MaxBody)
	if err != nil {
		return err
	}
	if len(d.BodySchemas) > 0 {
		err := readsAsJSON(x.out.Header, body)
		if err == nil {
			err = x.conforms(body, d.BodySchemas)
		}
		if err != nil {
			refusal := deny(d.Rule+".body_schema", "the body does not fit the rule's schema")
			// The details quote the body, which does not belong in the record.
			refusal.sentence = fmt.Sprintf("%s: %.400v", refusal.reason, err)
			return refusal
		}
	}
	x.replaceBody(body)
	return nil
}

func (x *exchange) replaceBody(body []byte) {
	x.out.Body, x.out.ContentLength = http.NoBody, int64(len(body))
	if len(body) > 0 {
		x.out.Body = io.NopCloser(bytes.NewReader(body))
	}
}

// readsAsJSON refuses a body that the origin would take for something else. A
// JSON string can contain a whole form, and curl calls every body a form.
func readsAsJSON(h http.Header, body []byte) error {
	kind, params, _ := mime.ParseMediaType(h.Get("Content-Type"))
	switch charset := strings.ToLower(params["charset"]); {
	case h["Content-Encoding"] != nil:
		return errors.New("a compressed body cannot be checked")
	case len(h["Content-Type"]) > 1, charset != "" && charset != "utf-8" && charset != "utf8":
		return errors.New("its type must be application/json, in UTF-8")
	case kind == "application/json", strings.HasSuffix(kind, "+json") && strings.HasPrefix(kind, "application/"):
	case strings.HasPrefix(kind, "multipart/"), bytes.ContainsAny(body, "=&"):
		return errors.New("its type must be application/json")
	}
	return nil
}

func (x *exchange) conforms(body []byte, files []string) error {
	if len(body) > schema.MaxBody {
		return fmt.Errorf("it is over the %d MiB that can be checked", schema.MaxBody>>20)
	}
	for _, file := range files {
		if err := x.schemas[file].Check(body); err != nil {
			return err
		}
	}
	return nil
}

// judgePush reads the refs at the start of a git push. One refused ref refuses
// the whole push.
func (x *exchange) judgePush() error {
	rules := x.decision.Push
	if rules == nil {
		return nil
	}
	x.event.Op = "push"
	if x.out.Header["Content-Encoding"] != nil {
		return deny(x.decision.Rule, "a compressed push cannot be checked")
	}
	push, err := gitwire.ReadPush(x.out.Body)
	if err != nil {
		return x.refusedBy(x.decision.Rule, err)
	}
	var refs []string
	for _, update := range push.Updates {
		if d := rules.Ref(update.Ref, update.Delete); !d.Allowed() {
			x.event.To = update.Ref
			refusal := deny(d.Rule, d.Reason)
			if report := push.Rejection("Glassroom refused this push: " + d.Reason); report != nil {
				refusal.status, refusal.reply, refusal.replyType = http.StatusOK, report, gitwire.ResultType
				// Git gives up without a word if it is answered while still sending.
				_, _ = io.Copy(io.Discard, x.in.Body)
				x.body.ended.Store(true)
			}
			return refusal
		}
		refs = append(refs, update.Ref)
	}
	x.event.To = strings.Join(refs, " ")
	x.out.Body = io.NopCloser(io.MultiReader(bytes.NewReader(push.Raw), x.out.Body))
	return nil
}
