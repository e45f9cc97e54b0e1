package budget

import (
	"bytes"
	"encoding/json/jsontext"
	json "encoding/json/v2"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
)

const (
	// maxHead is how much of a request is read for its model and output limit.
	maxHead = 2 << 20
	// maxPrompt and maxOutput are what one answer can hold on the largest models.
	maxPrompt = 1 << 20
	maxOutput = 128 << 10
)

// class is what an endpoint of a model API costs.
type class int

const (
	free        class = iota
	other             // charged only if it names a model or its reply reports usage
	generation        // always charged
	unmeterable       // spends later or elsewhere, where no reply shows it
)

func classify(req *http.Request) class {
	if req.Header.Get("Upgrade") != "" || req.Method == http.MethodConnect {
		return unmeterable
	}
	if slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodDelete}, req.Method) {
		return free
	}
	p := strings.ToLower(path.Clean("/" + req.URL.Path))
	ends := func(suffixes ...string) bool {
		return slices.ContainsFunc(suffixes, func(s string) bool { return strings.HasSuffix(p, s) })
	}
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(s string) bool { return strings.Contains(p+"/", s) })
	}
	switch {
	case strings.Contains(p, ";"): // servers differ on where such a path ends
		return generation
	case ends("/count_tokens", "/input_tokens", ":counttokens", "/moderations", "/cancel"):
		return free
	case has("/batches/", "/fine_tuning/", "/tunedmodels/", "/runs/", "/realtime/", "/videos/", "/v1/sessions/",
		":batchgeneratecontent", ":asyncbatch", ":predictlongrunning"):
		return unmeterable
	case ends("/messages", "/complete", "/completions", "/responses", "/compact", "/embeddings", "/interactions"),
		has("/audio/", "/images/", "generatecontent/", "embedcontent", ":predict/", "rawpredict/"):
		return generation
	}
	return other
}

// order is what a request asks of a model.
type order struct {
	model   string
	tier    string
	limit   int64 // the most output tokens of one answer; zero when not given
	answers int64
	size    int64 // bytes of prompt, as far as known before it is sent
}

func (o order) outputAllowance() int64 {
	if o.limit == 0 {
		return maxOutput * o.answers
	}
	return o.limit * o.answers
}

// readOrder reads the head of req's body and puts an equal body in its place.
func readOrder(req *http.Request) (order, *sentBody, error) {
	o := order{answers: 1}
	if _, rest, ok := strings.Cut(req.URL.Path, "/models/"); ok {
		o.model, _, _ = strings.Cut(rest, ":")
	}
	if req.Body == nil || req.Body == http.NoBody {
		return o, nil, nil
	}
	head, err := io.ReadAll(io.LimitReader(req.Body, maxHead))
	if err != nil {
		return o, nil, err
	}
	body := &sentBody{rest: io.MultiReader(bytes.NewReader(head), req.Body), Closer: req.Body}
	req.Body = body
	o.size = int64(len(head))
	if req.Header.Get("Content-Encoding") != "" {
		o.size *= 8 // a usual ratio for compressed text
	}
	o.parse(head)
	o.model = o.model[:min(len(o.model), maxName)]
	return o, body, nil
}

// parse takes what it can from a body that may be cut short or not JSON at all.
func (o *order) parse(head []byte) {
	var body struct {
		Model      string `json:"model"`
		Tier       string `json:"service_tier"`
		Speed      string `json:"speed"`
		Max        count  `json:"max_tokens"`
		MaxChat    count  `json:"max_completion_tokens"`
		MaxOutput  count  `json:"max_output_tokens"`
		N          count  `json:"n"`
		Generation struct {
			Max count `json:"maxOutputTokens"`
			N   count `json:"candidateCount"`
		} `json:"generationConfig"`
	}
	err := json.Unmarshal(head, &body, jsontext.AllowInvalidUTF8(true))
	if o.model == "" {
		o.model = body.Model
	}
	if o.tier = body.Tier; body.Speed == "fast" {
		o.tier = body.Speed
	}
	o.answers = int64(min(max(1, body.N, body.Generation.N), 128))
	if err == nil { // else the part not read may hold a higher limit
		o.limit = int64(min(max(body.Max, body.MaxChat, body.MaxOutput, body.Generation.Max), maxPrompt))
	}
}

// sentBody notes how much of a request was handed to the server.
type sentBody struct {
	io.Closer
	rest io.Reader
	read atomic.Int64
}

func (b *sentBody) Read(p []byte) (int, error) {
	n, err := b.rest.Read(p)
	b.read.Add(int64(n))
	return n, err
}
