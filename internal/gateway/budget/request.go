package budget

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json/jsontext"
	json "encoding/json/v2"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxHead is how much of a request is read for its model and output limit.
	maxHead = 2 << 20
	// maxInflated bounds what a compressed head is unpacked to.
	maxInflated = 8 << 20
	// maxPrompt and maxOutput are what one answer can contain on the largest models.
	maxPrompt = 1 << 20
	maxOutput = 128 << 10
)

// class is what an endpoint of a model API costs.
type class int

const (
	free        class = iota
	other             // charged only if it names a model or its reply reports usage
	generation        // always charged
	socket            // a WebSocket whose messages are calls
	unmeterable       // spends later or elsewhere, where no reply shows it
)

func classify(req *http.Request) class {
	if req.Header.Get("Upgrade") != "" && strings.HasSuffix(req.URL.Path, "/responses") && !strings.Contains(req.URL.Path, ";") {
		return socket
	}
	if req.Header.Get("Upgrade") != "" || req.Method == http.MethodConnect {
		return unmeterable
	}
	if slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodDelete}, req.Method) {
		return free
	}
	p := strings.ToLower(path.Clean("/" + req.URL.Path))
	ends := func(suffixes ...string) bool { return hasAnySuffix(p, suffixes...) }
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(s string) bool { return strings.Contains(p+"/", s) })
	}
	switch {
	case strings.Contains(p, ";"): // servers differ on where such a path ends
		return generation
	case ends("/count_tokens", "/input_tokens", ":counttokens", "/models/count-tokens:rawpredict", "/moderations", "/cancel"):
		return free
	case has("/batches/", "/fine_tuning/", "/tunedmodels/", "/runs/", "/realtime/", "/videos/", "/v1/sessions/",
		":batchgeneratecontent", ":asyncbatch", ":predictlongrunning", "/batchpredictionjobs/", "/tuningjobs/", "/customjobs/",
		"/pipelinejobs/", "/trainingpipelines/", "/reasoningengines/", ":deploy", "/google.cloud.aiplatform."): // the last is gRPC
		return unmeterable
	case ends("/messages", "/complete", "/completions", "/responses", "/compact", "/embeddings", "/interactions"),
		has("/audio/", "/images/", "generatecontent/", "embedcontent", ":predict/", "rawpredict/"):
		return generation
	}
	return other
}

// modelRequest is what a request asks of a model.
type modelRequest struct {
	model   string
	tier    string
	limit   int64 // the most output tokens of one answer; zero when not given
	answers int64
	size    int64 // bytes of prompt, as far as known before it is sent

	embedding  bool // it has no output
	search     bool // it is Codex's web search
	immediate  bool // its work ends with its reply, which may report no usage
	streamed   bool // the model stops when the client leaves
	background bool // it does not, even if it streams

	// Of a message on a WebSocket.
	kind      string // empty unless the whole message was understood
	lane      string
	continues bool  // the server has the earlier part of the prompt
	earlier   int64 // the tokens in that part, as far as known
}

func (o modelRequest) outputAllowance() int64 {
	if o.embedding {
		return 0
	}
	if o.limit == 0 {
		return maxOutput * o.answers
	}
	return o.limit * o.answers
}

// readModelRequest reads the head of req's body and puts an equal body in its place.
func (b *Budget) readModelRequest(req *http.Request) (modelRequest, *sentBody, error) {
	o := modelRequest{answers: 1}
	if _, rest, ok := strings.Cut(req.URL.Path, "/models/"); ok {
		o.model, _, _ = strings.Cut(rest, ":")
	}
	o.readEndpoint(strings.ToLower(path.Clean("/" + req.URL.Path)))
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
	if coding := req.Header.Get("Content-Encoding"); coding != "" {
		// One at a time, since a few bytes can swell to many.
		b.inflating.Lock()
		defer b.inflating.Unlock()
		var whole bool
		if head, whole = inflate(coding, head); whole {
			o.size = int64(len(head))
		} else {
			o.size = max(o.size*8, int64(len(head))) // a usual ratio for compressed text
		}
	}
	if kind, params, _ := mime.ParseMediaType(req.Header.Get("Content-Type")); kind == "multipart/form-data" {
		o.parseForm(multipart.NewReader(bytes.NewReader(head), params["boundary"]))
	} else {
		o.parse(head)
	}
	o.model = o.model[:min(len(o.model), maxName)]
	return o, body, nil
}

// readEndpoint notes what makes a call cheaper than one that writes text.
func (o *modelRequest) readEndpoint(p string) {
	if strings.Contains(p, ";") {
		return
	}
	o.embedding = hasAnySuffix(p, "/embeddings", ":embedcontent", ":batchembedcontents")
	o.search = strings.HasSuffix(p, "/alpha/search")
	o.immediate = o.search || hasAnySuffix(path.Dir(p), "/audio", "/images") || strings.HasSuffix(p, ":predict")
	o.streamed = strings.HasSuffix(p, ":streamgeneratecontent")
}

func hasAnySuffix(p string, suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(s string) bool { return strings.HasSuffix(p, s) })
}

// inflate returns up to maxInflated bytes of what a compressed body contains.
func inflate(coding string, packed []byte) (content []byte, whole bool) {
	var r io.ReadCloser
	var err error
	switch strings.ToLower(coding) {
	case "gzip":
		r, err = gzip.NewReader(bytes.NewReader(packed))
	case "zstd":
		var d *zstd.Decoder
		if d, err = zstd.NewReader(bytes.NewReader(packed), zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxWindow(maxInflated)); err == nil {
			r = d.IOReadCloser()
		}
	default:
		return packed, false
	}
	if err != nil {
		return nil, false
	}
	defer r.Close()
	content, err = io.ReadAll(io.LimitReader(r, maxInflated))
	return content, err == nil && len(content) < maxInflated
}

// parseForm finds the model in a request that carries an image or a sound.
func (o *modelRequest) parseForm(form *multipart.Reader) {
	for o.model == "" {
		part, err := form.NextRawPart()
		if err != nil {
			return
		}
		if part.FormName() == "model" {
			name, _ := io.ReadAll(io.LimitReader(part, maxName))
			o.model = string(name)
		}
	}
}

// parse takes what it can from a body that may be cut short or not JSON at all.
func (o *modelRequest) parse(head []byte) {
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
		Interaction struct {
			Max count `json:"max_output_tokens"`
		} `json:"generation_config"`
		Converse struct {
			Max count `json:"maxTokens"`
		} `json:"inferenceConfig"`
		ConverseTier struct {
			Type string `json:"type"`
		} `json:"serviceTier"`
		Stream     bool           `json:"stream"`
		Background jsontext.Value `json:"background"` // for an image, a word
		Kind       string         `json:"type"`
		Lane       string         `json:"stream_id"`
		Previous   string         `json:"previous_response_id"`
	}
	err := json.Unmarshal(head, &body, jsontext.AllowInvalidUTF8(true))
	if o.model == "" {
		o.model = body.Model
	}
	if o.tier = cmp.Or(body.Tier, body.ConverseTier.Type); body.Speed == "fast" {
		o.tier = body.Speed
	}
	o.answers = int64(min(max(1, body.N, body.Generation.N), 128))
	o.background = !o.immediate && !slices.Contains([]string{"", "false", "null"}, string(body.Background))
	o.lane, o.continues = body.Lane[:min(len(body.Lane), maxName)], body.Previous != ""
	if err == nil { // else the part not read may contain a higher limit
		most := max(body.Max, body.MaxChat, body.MaxOutput, body.Generation.Max, body.Interaction.Max, body.Converse.Max)
		o.limit = int64(min(most, maxPrompt))
		o.kind, o.streamed = body.Kind, o.streamed || body.Stream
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
