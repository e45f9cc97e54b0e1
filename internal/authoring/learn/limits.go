package learn

import (
	"time"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// headroom is how many times its measured need a run is given. Memory is
// sampled, so a short peak can be missed: hence its floor. The limit on processes
// is not learned, because it counts threads and the record does not.
const headroom = 4

type amount interface{ ~int64 }

// roomFor doubles floor until it has headroom over used.
func roomFor[T amount](used, floor T) T {
	for floor/headroom < used && floor<<1 > 0 {
		floor *= 2
	}
	return floor
}

func (l *Learner) addLimits(p *policy.Policy) {
	usual := policy.Default(p.Level).Limits
	need := usual
	need.Time = min(usual.Time, roomFor(policy.Duration(l.lasted), policy.Duration(15*time.Minute)))
	need.Upload = min(usual.Upload, roomFor(policy.Size(l.sent), 16*policy.MiB))
	if l.memory > 0 || l.options.Merging {
		need.Memory = min(usual.Memory, roomFor(policy.Size(l.memory), policy.GiB))
	}
	if l.options.Merging {
		raiseLimits(&p.Limits, need)
	}
	if !l.narrows() {
		return
	}
	// A limit that the user chose is kept.
	replace(&p.Limits.Time, usual.Time, need.Time)
	replace(&p.Limits.Upload, usual.Upload, need.Upload)
	replace(&p.Limits.Memory, usual.Memory, need.Memory)
}

// raiseLimits raises those limits that are learned.
func raiseLimits(limits *policy.Limits, to policy.Limits) {
	raise(&limits.Time, to.Time)
	raise(&limits.Upload, to.Upload)
	raise(&limits.Memory, to.Memory)
}

func raise[T amount](limit *T, to T) {
	if *limit != 0 {
		*limit = max(*limit, to)
	}
}

func replace[T amount](limit *T, old, now T) {
	if *limit == old {
		*limit = now
	}
}
