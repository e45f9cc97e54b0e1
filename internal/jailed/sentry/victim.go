package sentry

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// victim is an address space and the processes in it, of which there are several after a vfork.
type victim struct {
	memory    *mm.MemoryManager
	processes []*kernel.ThreadGroup
	// mapped is quick to get, and includes the host's files. size leaves those out.
	mapped, size int64
}

// largestProcess never picks the guest init or the daemon, and returns nil if there is no other.
func largestProcess(k *kernel.Kernel, hasDaemon bool) (largest *victim) {
	ctx := k.SupervisorContext()
	tasks := k.RootPIDNamespace().Tasks()
	slices.SortFunc(tasks, func(a, b *kernel.Task) int {
		return cmp.Compare(a.StartTime().Nanoseconds(), b.StartTime().Nanoseconds())
	})
	spaces := map[*mm.MemoryManager]*victim{}
	// The daemon is started before any command, so it is the oldest after the guest init.
	spared := []*kernel.ThreadGroup{k.GlobalInit()}
	for _, t := range tasks {
		group := t.ThreadGroup()
		if hasDaemon && len(spared) == 1 && group != spared[0] {
			spared = append(spared, group)
		}
		var memory *mm.MemoryManager
		t.WithMuLocked(func(t *kernel.Task) { memory = t.MemoryManager() })
		if memory != nil && spaces[memory] == nil && memory.IncUsers() {
			defer memory.DecUsers(ctx)
			spaces[memory] = &victim{memory: memory, mapped: int64(memory.ResidentSetSize())}
		}
		if v := spaces[memory]; v != nil && !slices.Contains(v.processes, group) {
			v.processes = append(v.processes, group)
		}
	}
	for _, v := range slices.SortedFunc(maps.Values(spaces), func(a, b *victim) int { return cmp.Compare(b.mapped, a.mapped) }) {
		if largest != nil && v.mapped <= largest.size {
			break
		}
		if slices.Contains(spared, v.processes[0]) {
			continue
		}
		var smaps bytes.Buffer
		v.memory.ReadSmapsDataInto(ctx, &smaps)
		if v.size = ownMemory(smaps.String()); largest == nil || v.size > largest.size {
			largest = v
		}
	}
	return largest
}

// ownMemory adds up the private pages, and the shared ones that can be written, in the text of an smaps file.
func ownMemory(smaps string) (total int64) {
	var resident, private int64
	for line := range strings.Lines(smaps) {
		name, value, _ := strings.Cut(line, ":")
		kibibytes, _ := strconv.ParseInt(strings.Trim(value, " kB\n"), 10, 64)
		switch {
		case name == "Rss":
			resident = kibibytes
		case name == "Anonymous":
			private = kibibytes
		case name == "VmFlags" && strings.Contains(value, " sh "):
			total += resident << 10
		case name == "VmFlags":
			total += private << 10
		}
	}
	return total
}

func (v *victim) observation(k *kernel.Kernel) wall.Observation {
	process := v.processes[0]
	// size includes pages that gVisor has mapped ahead, and that were never touched.
	touched, _ := k.MemoryFile().TotalUsage()
	return wall.Observation{
		Action: wall.OutOfMemory, PID: int(k.RootPIDNamespace().IDOfThreadGroup(process)),
		Path: process.Leader().Name(), KiB: int(min(v.size, int64(touched)) >> 10),
	}
}

func (v *victim) kill(k *kernel.Kernel) {
	for _, process := range v.processes {
		_ = k.SendExternalSignalThreadGroup(process, kernel.SignalInfoPriv(linux.SIGKILL)) // fails only if it has ended
	}
}

func (v *victim) isGone() bool {
	return !slices.ContainsFunc(v.processes, func(process *kernel.ThreadGroup) bool {
		return process.Count() > 1 || process.Leader().ExitState() < kernel.TaskExitZombie
	})
}
