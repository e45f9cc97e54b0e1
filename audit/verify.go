package audit

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"

	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
)

// Integrity is what Verify found. The zero value proves nothing.
type Integrity string

// The findings.
const (
	// Complete is a whole record of a run that ended.
	Complete Integrity = "complete"
	// Crashed is a whole record that the host closed after its supervisor died.
	Crashed Integrity = "crashed"
	// Unfinished is all that had been written of a run that was still going,
	// or had crashed and not yet been closed.
	Unfinished Integrity = "unfinished"
	// Tampered is a record that is not as the key's owner wrote it.
	Tampered Integrity = "tampered"
)

// Report is the result of Verify.
type Report struct {
	Integrity Integrity `json:"integrity"`
	Run       string    `json:"run,omitempty"`
	// Signed counts the lines, from the first, that a signature covers.
	Signed int `json:"signed"`
	// Unsigned counts the lines after those in an Unfinished record. An
	// interrupted write leaves such lines, but so could anyone.
	Unsigned int `json:"unsigned,omitempty"`
	// Line and Problem say where and how a Tampered record first goes wrong.
	Line    int    `json:"line,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// Verify checks a record against the public key of the host that made it, as
// `glassroom log --public-key` prints it. An error means that no check could
// be made; what is wrong with the record is in the Report.
func Verify(record io.Reader, publicKey string) (Report, error) {
	key, err := chain.ParseKey(publicKey)
	if err != nil {
		return Report{}, err
	}
	v := verifier{key: key}
	for r := NewReader(record); v.report.Problem == ""; {
		e, err := r.Next()
		switch {
		case err == nil:
			v.check(e, r.Line())
		case errors.Is(err, io.EOF):
			v.finish(r.partial)
			return v.report, nil
		case errors.Is(err, ErrMalformed), errors.Is(err, ErrVersion) && v.lines > 0:
			v.fail(v.lines+1, "line %d is not an event")
		default:
			return Report{}, err
		}
	}
	return v.report, nil
}

type verifier struct {
	key    ed25519.PublicKey
	report Report
	lines  int
	prev   chain.Hash
	claim  chain.Claim // of the last signed line
	end    Integrity   // set by a signed run.end
}

// fail takes a problem with one verb, for the line.
func (v *verifier) fail(line int, problem string) {
	v.report.Integrity, v.report.Line, v.report.Problem = Tampered, line, fmt.Sprintf(problem, line)
}

func (v *verifier) check(e Event, line []byte) {
	v.lines++
	n := v.lines
	if n == 1 {
		v.report.Run = e.Run
	}
	switch {
	case v.end != "":
		v.fail(n, "line %d was added after the end of the run")
	case e.Seq != uint64(n):
		v.fail(n, fmt.Sprintf("line %%d contains event %d: lines were dropped, added or reordered", e.Seq))
	case n == 1 && e.Key != chain.FormatKey(v.key):
		v.fail(n, "line %d names another key: the record is from another host, or was rewritten")
	case e.Prev != v.prev.String():
		v.fail(max(n-1, 1), "line %d was edited, or the link to it in the next line")
	case e.Sig != "":
		if v.claim = chain.Check(v.key, line); v.claim == "" {
			v.fail(n, "the signature on line %d is false: that line was edited, or those before it rewritten")
			break
		}
		v.report.Signed = n
		if e.Kind == RunEnd && e.Op == OpCrash {
			v.end = Crashed
		} else if e.Kind == RunEnd {
			v.end = Complete
		}
	}
	v.prev = chain.Sum(line)
}

func (v *verifier) finish(partial bool) {
	switch {
	case v.end != "" && partial:
		v.fail(v.lines+1, "line %d was added after the end of the run")
	case v.end != "":
		v.report.Integrity = v.end
	case v.claim == chain.Tip:
		v.report.Integrity, v.report.Unsigned = Unfinished, v.lines-v.report.Signed
		if partial {
			v.report.Unsigned++
		}
	default:
		v.fail(v.lines+1, "the tail was cut: the record went on to line %d or beyond")
	}
}
