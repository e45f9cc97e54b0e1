package limits

// maxWriterKills bounds how often a sandbox that stays over a disk limit may grow further.
const maxWriterKills = 3

// writers stops the process that takes a Disk over its limit, so that the rest can go on and make room.
type writers struct {
	written map[[2]int64]int64 // by process id and birth, at the last walk
	used    int64              // at the last walk
	// tolerated is what the last killed writer left behind, and kills counts those since the disk was last under its limit.
	tolerated int64
	kills     int
}

// overLimit is given the result of each walk, and reports whether the sandbox must end.
func (w *diskWatch) overLimit(g *Group, used int64) bool {
	limit := int64(w.Limit)
	if g.spec.Killed == nil {
		return used > limit
	}
	grown := used - w.writers.used
	w.writers.used = used
	busiest, wrote := w.writers.busiest(g.tree)
	if used <= limit {
		w.writers.tolerated, w.writers.kills = 0, 0
		return false
	}
	w.writers.tolerated = min(w.writers.tolerated, used)
	isOffender := grown >= limit/128 && wrote >= grown/4
	if isOffender && w.writers.kills < maxWriterKills {
		busiest.Breach, busiest.Size = w.breach(), 0
		if g.kill(busiest) {
			w.writers.used, _ = w.measure(g)
			w.writers.tolerated, w.writers.kills = max(w.writers.used, used), w.writers.kills+1
			return false
		}
	}
	// The margin lets the others write a log, or the commands that make room.
	return used > max(limit, w.writers.tolerated)+limit/16
}

// busiest finds the process that has written most to disks since the last call.
func (w *writers) busiest(t *tree) (most suspect, wrote int64) {
	before := w.written
	w.written = map[[2]int64]int64{}
	for _, s := range t.suspects() {
		id := [2]int64{int64(s.pid), s.born}
		// A process's own total would include the children that it has waited for.
		threads, _ := names(procPath(s.pid, "task"))
		for _, thread := range threads {
			w.written[id] += field(readText(procPath(s.pid, "task/"+thread+"/io")), "write_bytes:")
		}
		if more := w.written[id] - before[id]; more > wrote {
			most, wrote = s, more
		}
	}
	return most, wrote
}
