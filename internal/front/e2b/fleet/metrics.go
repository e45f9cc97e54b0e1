package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	sampleEvery = 5 * time.Second
	maxSamples  = 600
)

// Size is what a sandbox may use.
type Size struct {
	CPUs   int   `json:"cpus"`
	Memory int64 `json:"memory"`
	Disk   int64 `json:"disk"`
}

func sizeOf(p *policy.Policy) Size {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it fails only for a bad pointer
	memory := int64(host.Totalram) * int64(host.Unit)
	return Size{
		CPUs:   min(cmp.Or(int(math.Ceil(p.Limits.CPUs)), runtime.NumCPU()), runtime.NumCPU()),
		Memory: min(cmp.Or(int64(p.Limits.Memory), memory), memory),
		Disk:   int64(p.Limits.Disk),
	}
}

// Sample is what a sandbox used at one moment.
type Sample struct {
	Time time.Time
	// CPU is the percentage of the sandbox's cores that it used since the last sample.
	CPU    float64
	Memory int64
	// Disk is the sandbox's own word, as of the last time that a client asked.
	Disk int64
}

// sample adds a sample, unless the last is younger than age.
func (r *Run) sample(age time.Duration) {
	r.sampling.Lock()
	defer r.sampling.Unlock()
	if len(r.samples) > 0 && time.Since(r.sampled) < age || r.Ended() {
		return
	}
	now, used := time.Now(), r.Sample()
	share := float64(used.CPU-r.cpu) / float64(now.Sub(r.sampled)) / float64(r.size.CPUs)
	sample := Sample{Time: now, CPU: math.Round(min(max(share, 0), 1)*1e4) / 100, Memory: used.Memory}
	if n := len(r.samples); n > 0 {
		sample.Disk = r.samples[n-1].Disk
	}
	if len(r.samples) == maxSamples {
		r.samples = slices.Delete(r.samples, 0, 1)
	}
	r.samples, r.cpu, r.sampled = append(r.samples, sample), used.CPU, now
}

// Samples returns those of the present run, oldest first. A paused sandbox has none.
func (s *Sandbox) Samples(ctx context.Context) []Sample {
	r := s.current()
	if r == nil {
		return nil
	}
	r.sample(time.Second)
	disk, known := r.diskUsed(ctx)
	r.sampling.Lock()
	defer r.sampling.Unlock()
	if n := len(r.samples); n > 0 && known {
		r.samples[n-1].Disk = disk
	}
	return slices.Clone(r.samples)
}

func (r *Run) diskUsed(ctx context.Context) (int64, bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	reply, err := r.call(ctx, http.MethodGet, "/metrics", "application/json", nil)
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
