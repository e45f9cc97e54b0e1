// Package event is how the parts of a run hand over what they see, on its way
// to the record. It runs on the host.
package event

import "github.com/glassroom-sandbox/glassroom/audit"

// Sink receives events. Record is safe for concurrent use, and may block to
// slow down a workload that makes events faster than they can be kept.
//
// An event's maker sets Kind and whatever applies. The recorder sets V, Seq, Run
// and the fields that fold, bound and sign it, and Time if that is zero.
type Sink interface {
	Record(audit.Event)
}
