package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// settle is how long a sandbox idles before it is weighed.
const settle = 5 * time.Second

// idleMemory returns, in MiB, the proportional set size of a runner and all its
// processes while `cat` waits for input in it.
func idleMemory(r runner) (float64, error) {
	cmd, err := r.command("/bin/cat")
	if err != nil {
		return 0, err
	}
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return 0, err
	}
	time.Sleep(settle)
	kib := weigh(fmt.Sprint(cmd.Process.Pid))
	return kib / 1024, errors.Join(input.Close(), cmd.Wait())
}

func weigh(pid string) (kib float64) {
	rollup, _ := os.ReadFile("/proc/" + pid + "/smaps_rollup") // a process that has ended weighs nothing
	if _, rest, ok := strings.Cut(string(rollup), "\nPss:"); ok {
		_, _ = fmt.Sscan(rest, &kib)
	}
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			kib += weigh(child)
		}
	}
	return kib
}
