package proxy

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/sigv4"
)

// maxHashed bounds a body that must be hashed before the head of its request can be signed.
const maxHashed = 32 << 20

// judgeSigned comes before the user is asked and the budget is charged, so that neither is for a request that cannot be signed.
func (x *exchange) judgeSigned() (err error) {
	x.signing, err = x.Secrets.Signing(x.out, x.route.Host, x.route.Port, x.secure)
	switch {
	case x.signing == nil:
		return x.refusedBy("secrets", err)
	case x.signing.HasSignedChunks():
		return x.countMemory(sigv4.MaxChunk)
	case !x.signing.NeedsBody():
		return nil
	}
	tooLarge := deny("secrets", fmt.Sprintf("the body is over the %d MiB that can be signed without X-Amz-Content-Sha256", maxHashed>>20))
	if x.out.ContentLength > maxHashed {
		return tooLarge
	}
	body, err := x.readToMemory(x.out.Body, maxHashed)
	if err != nil {
		return err
	}
	if len(body) > maxHashed {
		return tooLarge
	}
	x.replaceBody(body)
	return x.refusedBy("secrets", x.signing.SetBody(x.out, body))
}

// sign follows swap, so that the signature covers what is sent.
func (x *exchange) sign() error {
	if x.signing == nil {
		return nil
	}
	if err := x.signing.Sign(x.out); err != nil {
		return x.refusedBy("secrets", err)
	}
	if x.signing.HasSignedChunks() && x.out.Body != http.NoBody {
		x.out.Body = chunkWatch{x.out.Body, x.body}
	}
	return nil
}

// chunkWatch makes a fault in the chunks the request's refusal. Transports do not always pass it on.
type chunkWatch struct {
	io.ReadCloser
	body *requestBody
}

func (w chunkWatch) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if fault, ok := errors.AsType[sigv4.BodyError](err); ok {
		w.body.refused.CompareAndSwap(nil, deny("secrets", fault.Error()))
	}
	return n, err
}

// scrubEchoes masks what an error quotes of the real signature. The body must be decoded.
func (x *exchange) scrubEchoes(resp *http.Response) {
	if x.signing != nil && resp.StatusCode >= http.StatusMultipleChoices {
		echoes := x.signing.Echoes()
		echoes.Header(resp.Header)
		resp.Body = io.NopCloser(echoes.Reader(resp.Body))
	}
}

// passStored reports whether resp is a file that S3 keeps compressed, and leaves it unread if so. To
// unpack and pack it again would change its bytes, and a range of it cannot be unpacked at all.
func (x *exchange) passStored(resp *http.Response) bool {
	if !x.bound || x.in.Method != http.MethodGet || resp.StatusCode/100 != 2 || resp.Header["Content-Encoding"] == nil {
		return false
	}
	return !x.needsContent() && x.Secrets.ServesObjects(x.route.Host, x.route.Port)
}

// issueToken answers a request for a Google access token, and reports whether it was one.
func (x *exchange) issueToken() (answered bool, err error) {
	reply, err := x.Secrets.Token(x.out, x.route.Host)
	if reply == nil {
		return false, x.refusedBy("secrets", err)
	}
	x.w.Header().Set("Content-Type", "application/json")
	x.w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	x.event.Op, x.event.Status, x.event.Outcome, x.event.Bytes = "token", http.StatusOK, audit.Succeeded, int64(len(reply))
	x.writeHeader(http.StatusOK)
	_, err = x.w.Write(reply)
	return true, err
}

// awsError puts a refusal of a signed request in the service's own form, since AWS's SDKs show no other text.
// It returns nil for any other request.
func (x *exchange) awsError(status int, sentence string) (reply []byte, kind string) {
	claim, _ := sigv4.Read(x.in) // an unsigned request has no key
	if claim.KeyID == "" {
		return nil, ""
	}
	code := "AccessDenied"
	if status >= http.StatusInternalServerError {
		code = "ServiceUnavailable"
	}
	sentence = x.Secrets.Scrubber().String(sentence)
	var text bytes.Buffer
	_ = xml.EscapeText(&text, []byte(sentence)) // a Buffer does not fail
	inXML := fmt.Sprintf("<Error><Code>%s</Code><Message>%s</Message></Error>", code, &text)
	switch {
	case claim.Service == "s3":
		return []byte(inXML), "application/xml"
	case claim.Service == "ec2":
		return []byte("<Response><Errors>" + inXML + "</Errors></Response>"), "text/xml"
	case strings.HasPrefix(x.in.Header.Get("Content-Type"), "application/x-www-form-urlencoded"):
		return []byte("<ErrorResponse>" + inXML + "</ErrorResponse>"), "text/xml"
	}
	reply, _ = json.Marshal(struct { // strings always marshal
		Type    string `json:"__type"`
		Message string `json:"message"`
	}{code + "Exception", sentence})
	return reply, "application/json"
}
