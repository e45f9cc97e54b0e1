package kit

import (
	"errors"
	"slices"
	"time"
)

// Samples are one measurement from each round.
type Samples []float64

// Median is the middle one.
func (s Samples) Median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// Over is the median of the ratios within each round.
func (s Samples) Over(peer Samples) float64 {
	ratios := slices.Clone(s)
	for i := range ratios {
		ratios[i] /= peer[i]
	}
	return ratios.Median()
}

// Time adds how many milliseconds do takes.
func (s *Samples) Time(do func() error) error {
	start := time.Now()
	err := do()
	*s = append(*s, time.Since(start).Seconds()*1000)
	return err
}

// Step is one turn. Only Do is timed; Before and After may be nil.
type Step struct{ Before, Do, After func() error }

// Turns times every step in each round, so that a slow moment of the machine slows them all.
// One more round comes first, to fill the host's caches.
func Turns(rounds int, steps ...Step) ([]Samples, error) {
	if rounds < 1 {
		return nil, errors.New("-rounds must be at least 1")
	}
	times := make([]Samples, len(steps))
	for range rounds + 1 {
		for i, step := range steps {
			if err := step.take(&times[i]); err != nil {
				return nil, err
			}
		}
	}
	for i := range times {
		times[i] = times[i][1:]
	}
	return times, nil
}

func (s Step) take(times *Samples) error {
	if s.Before != nil {
		if err := s.Before(); err != nil {
			return err
		}
	}
	time.Sleep(100 * time.Millisecond) // the kernel is still freeing the last one's namespaces
	if err := times.Time(s.Do); err != nil || s.After == nil {
		return err
	}
	return s.After()
}
