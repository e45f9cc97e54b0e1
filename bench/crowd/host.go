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

// usage adds up the processor time and the threads of those processes that still exist.
func usage(pids []int) (cpu time.Duration, threads int) {
	for _, pid := range pids {
		// This is clock_getcpuclockid(3). The ticks of /proc would round an idle process down to nothing.
		clock := int32(^pid<<3 | 2)
		var used unix.Timespec
		if unix.ClockGettime(clock, &used) == nil {
			tasks, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
			cpu, threads = cpu+time.Duration(used.Nano()), threads+len(tasks)
		}
	}
	return cpu, threads
}
