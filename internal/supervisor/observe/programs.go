package observe

import "maps"

// Programs returns what each live process last executed, up to a megabyte of paths.
func (j *Judge) Programs() map[int]string {
	j.mu.Lock()
	defer j.mu.Unlock()
	programs, room := map[int]string{}, 1<<20
	for pid, name := range j.programs {
		if room -= len(name); room >= 0 {
			programs[pid] = name
		}
	}
	return programs
}

// Adopt takes up an earlier run's Programs, so that their exits are recorded. It
// comes before any observation.
func (j *Judge) Adopt(programs map[int]string) { j.programs = maps.Clone(programs) }
