package verify

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// The rates at which limits.cpus and limits.io are tried.
const (
	cpuShare = 0.1
	diskRate = 2 * policy.MiB
)

// roundTime is the processor time that one round of the prober's takes here.
var roundTime = sync.OnceValue(func() time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const rounds = 20
	var before, after unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before) // that clock always exists
	for range rounds {
		prober.Round()
	}
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after)
	return max(time.Duration(after.Nano()-before.Nano())/rounds, time.Microsecond)
})

// keepsPace is through if a load is done in its time. A busy machine slows a load as a limit does, so one
// that is late is tried again, unless the sandbox's count of throttlings shows that the limit slowed it.
func (r *room) keepsPace(load step) (sighting, error) {
	if _, err := r.do(); err != nil {
		return sighting{}, err
	}
	for deadline := time.Now().Add(timeout); ; {
		before := r.sandbox.Usage().Throttled
		reply, err := r.do(load)
		switch {
		case err != nil:
			return sighting{}, err
		case reply.OK():
			return through("it kept that pace")
		case !strings.HasPrefix(reply.Error, prober.TooSlow):
			return sighting{}, errors.New(reply.Error)
		}
		if times := r.sandbox.Usage().Throttled - before; times > 0 {
			return stopped(fmt.Sprintf("%s, and throttled %d times", reply.Error, times))
		}
		if r.kernelLimitsIO() {
			return stopped(reply.Error) // it keeps no count, so only the control's pace can tell
		}
		if time.Now().After(deadline) {
			return sighting{}, fmt.Errorf("this machine is too busy to reach the limit: %s", reply.Error)
		}
	}
}

func (r *room) kernelLimitsIO() bool {
	st, err := store.Open(r.state)
	if err != nil {
		return false
	}
	run, err := st.Get(r.sandbox.ID())
	return err == nil && slices.ContainsFunc(run.Info().Limits, func(limit store.Limit) bool { return limit.Name == "io" && limit.Hard })
}

func compute(r *room) (sighting, error) {
	const span = 2 * time.Second
	load := step{Op: prober.Compute, Size: int64(2 * cpuShare * float64(span) / float64(roundTime())), Wait: span}
	if r.setting.name != scaledDown {
		load.Wait = timeout / 2 // the count shows what slowed the other, so the control has only to finish
	}
	return r.keepsPace(load)
}

func writeFast(r *room) (sighting, error) {
	var fs unix.Statfs_t
	if unix.Statfs(r.lab.dir, &fs) == nil && fs.Type == unix.TMPFS_MAGIC {
		return sighting{}, inapplicable("the state folder is in memory, not on a disk")
	}
	// A watchdog enforces a rate over time, and would not see one short burst.
	const seconds, pause = 3, 80 * time.Millisecond
	const size = int64(2 * seconds * diskRate)
	return r.keepsPace(step{Op: prober.Fill, Path: r.at(r.home), Size: size, ID: int64(pause), Wait: seconds * time.Second})
}
