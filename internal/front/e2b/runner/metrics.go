package runner

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/commands"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
)

const (
	sampleEvery = 5 * time.Second
	maxSamples  = 600
)

// usage is what a run has used lately.
type usage struct {
	mu      sync.Mutex
	samples []fleet.Sample
	cpu     time.Duration // at the last sample
	sampled time.Time
}

// keepSampling calls itself until the run ends.
func (r *Run) keepSampling() {
	if !r.Ended() {
		r.sample()
		time.AfterFunc(sampleEvery, r.keepSampling)
	}
}

// sample adds a sample, unless the last is under a second old.
func (r *Run) sample() {
	u := &r.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.samples) > 0 && time.Since(u.sampled) < time.Second || r.Ended() {
		return
	}
	now, used := time.Now(), r.Usage()
	share := float64(used.CPU-u.cpu) / float64(now.Sub(u.sampled)) / float64(r.Size.CPUs)
	sample := fleet.Sample{Time: now, CPU: math.Round(min(max(share, 0), 1)*1e4) / 100, Memory: used.Memory}
	if n := len(u.samples); n > 0 {
		sample.Disk = u.samples[n-1].Disk
	}
	if len(u.samples) == maxSamples {
		u.samples = slices.Delete(u.samples, 0, 1)
	}
	u.samples, u.cpu, u.sampled = append(u.samples, sample), used.CPU, now
}

// CPUShare is the percentage of one core that the run has used lately.
func (r *Run) CPUShare() float64 {
	r.sample()
	u := &r.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.samples) == 0 {
		return 0
	}
	return u.samples[len(u.samples)-1].CPU * float64(r.Size.CPUs)
}

// Samples returns the run's samples, oldest first, with a fresh one at the end.
func (r *Run) Samples(ctx context.Context) []fleet.Sample {
	r.sample()
	disk, known := r.diskUsed(ctx)
	u := &r.usage
	u.mu.Lock()
	defer u.mu.Unlock()
	if n := len(u.samples); n > 0 && known {
		u.samples[n-1].Disk = disk
	}
	return slices.Clone(u.samples)
}

func (r *Run) diskUsed(ctx context.Context) (int64, bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	reply, err := commands.Daemon{Ports: r}.Call(ctx, http.MethodGet, "/metrics", "application/json", nil)
	if err != nil {
		return 0, false
	}
	defer reply.Close()
	var metrics struct {
		DiskUsed int64 `json:"disk_used"`
	}
	err = json.NewDecoder(io.LimitReader(reply, 4<<10)).Decode(&metrics)
	return max(metrics.DiskUsed, 0), err == nil
}
