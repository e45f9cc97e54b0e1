package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// hostMemory is in MiB. Unlike a sum over processes, it shows what Linux spends on them too.
func hostMemory() (available, total float64, err error) {
	info, err := os.ReadFile("/proc/meminfo")
	read := func(key string) (kib float64) {
		_, rest, _ := strings.Cut(string(info), key)
		_, scanErr := fmt.Sscan(rest, &kib)
		err = errors.Join(err, scanErr)
		return kib
	}
	available, total = read("MemAvailable:")/1024, read("MemTotal:")/1024
	return available, total, err
}

// processorTime is what those processes that still exist have used.
func processorTime(pids []int) (total time.Duration) {
	for _, pid := range pids {
		// This is clock_getcpuclockid(3). The ticks of /proc would round an idle process down to nothing.
		clock := int32(^pid<<3 | 2)
		var used unix.Timespec
		if unix.ClockGettime(clock, &used) == nil {
			total += time.Duration(used.Nano())
		}
	}
	return total
}

func countThreads(pids []int) (threads int) {
	for _, pid := range pids {
		tasks, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)) // one that has ended has none
		threads += len(tasks)
	}
	return threads
}
