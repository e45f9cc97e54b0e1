package main

import (
	"fmt"
	"strings"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// passes names the times that one turn of a job gives.
func (j job) passes() []string {
	name := "`" + j.name + "`"
	if j.repeats() {
		return []string{"First " + name, name + " again"}
	}
	return []string{name}
}

// proof starts the last line of a job that has done its work.
const proof = "work done:"

// twice runs a script, waits as a person would, and runs it again. It prints the microseconds that each pass took.
// The clock is bash's own, so reading it starts no process.
const twice = `pass() {
	local start=${EPOCHREALTIME//[!0-9]}
	{ %s; } || exit
	took+=" $((${EPOCHREALTIME//[!0-9]} - start))"
}
pass; sleep 2; pass; echo "` + proof + `$took"`

func (j job) argv() []string {
	if j.repeats() {
		return []string{"/bin/bash", "-c", fmt.Sprintf(twice, j.script)}
	}
	return []string{"/bin/sh", "-c", j.script + " && echo " + proof}
}

// measure runs a job in each place by turns, and fills in their times.
func (w *workshop) measure(j job, places []*place) error {
	var steps []kit.Step
	for _, p := range places {
		p.times = make([]kit.Samples, len(j.passes()))
		steps = append(steps, kit.Step{Before: p.before, Do: func() error { return p.take(j) }, After: p.after})
	}
	outside, err := kit.Turns(w.rounds, steps...)
	if err != nil {
		return err
	}
	for i, p := range places {
		if j.repeats() {
			// As in Turns, the first round only fills the host's caches.
			p.times = []kit.Samples{p.times[0][1:], p.times[1][1:]}
		} else {
			p.times[0] = outside[i]
		}
	}
	return nil
}

// take runs one turn, and keeps the times that it prints.
func (p *place) take(j job) error {
	output, err := p.run(j.argv())
	_, took, done := strings.Cut(string(output), proof)
	if err == nil && !done {
		err = fmt.Errorf("it did not say %q", proof)
	}
	if err == nil && j.repeats() {
		var first, again float64
		_, err = fmt.Sscan(took, &first, &again)
		p.times[0], p.times[1] = append(p.times[0], first/1000), append(p.times[1], again/1000)
	}
	if err != nil {
		return fmt.Errorf("on %s: %w: %s", p.name, err, output[max(len(output)-2048, 0):])
	}
	return nil
}
