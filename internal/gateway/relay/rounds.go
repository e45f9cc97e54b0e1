package relay

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"sync"
	"time"
)

// roundTimeout is how long a client has to go on with a call. After that, the
// same request is a new call.
const roundTimeout = time.Minute

// moreInput is a result with which a server has the client send the request again.
type moreInput struct {
	ResultType   string  `json:"resultType"`
	RequestState *string `json:"requestState"`
}

func inputRequired(result jsontext.Value) (more moreInput, ok bool) {
	ok = json.Unmarshal(result, &more) == nil && more.ResultType == "input_required"
	return more, ok
}

// round is a call that was admitted and has not finished. Its next request needs
// no second approval, counts against no rate, and has what is left of the time.
type round struct {
	rule string
	took time.Duration

	request [sha256.Size]byte
	expires time.Time
}

// rounds keeps the newest maxPending of them.
type rounds struct {
	mu   sync.Mutex
	open []round
}

// digest covers all that was judged, so that a round admits no other call.
func (p callParams) digest() [sha256.Size]byte {
	arguments := p.Arguments.Clone()
	// Numbers keep their spelling, since two large ones can be the same float.
	_ = arguments.Format(jsontext.ReorderRawObjects(true)) // it was parsed as JSON
	var state string
	if p.RequestState != nil {
		state = *p.RequestState
	}
	return sha256.Sum256(encode([]string{p.Name, string(arguments), state}))
}

func (r *rounds) expect(next callParams, call round) {
	call.request, call.expires = next.digest(), time.Now().Add(roundTimeout)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open = append(r.open[max(0, len(r.open)+1-maxPending):], call)
}

// take finds, once, the call that a request goes on with.
func (r *rounds) take(params callParams) (round, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open = slices.DeleteFunc(r.open, func(call round) bool { return time.Now().After(call.expires) })
	if len(r.open) == 0 {
		return round{}, false
	}
	request := params.digest()
	i := slices.IndexFunc(r.open, func(call round) bool { return call.request == request })
	if i < 0 {
		return round{}, false
	}
	call := r.open[i]
	r.open = slices.Delete(r.open, i, i+1)
	return call, true
}
