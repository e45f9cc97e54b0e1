package approval

import (
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
)

// Outcome is why a request no longer waits.
type Outcome string

// The outcomes. Unknown is for a request whose answer is not in the record.
const (
	Approved  Outcome = "approved"
	Rejected  Outcome = "rejected"
	Withdrawn Outcome = "withdrawn"
	TimedOut  Outcome = "timed out"
	RunEnded  Outcome = "run ended"
	Unknown   Outcome = "unknown"
)

// Parts of the reasons in the record.
const (
	reasonTimeout    = "nobody answered within "
	reasonWithdrawn  = "the request was withdrawn"
	reasonEnding     = "the run is ending"
	alongWithAnother = ", along with another request"
)

// OutcomeOf reads the event that records an answer.
func OutcomeOf(e audit.Event) Outcome {
	switch {
	case e.Verdict == audit.Allowed:
		return Approved
	case e.Reason == reasonWithdrawn:
		return Withdrawn
	case e.Reason == reasonEnding:
		return RunEnded
	case strings.HasPrefix(e.Reason, reasonTimeout):
		return TimedOut
	}
	return Rejected
}
