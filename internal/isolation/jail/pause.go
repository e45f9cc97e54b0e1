package jail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Pause stops every process of the jail.
func (p *Process) Pause() error { return signalTree(p.PID(), unix.SIGSTOP) }

// Unpause lets them go on.
func (p *Process) Unpause() error { return signalTree(p.PID(), unix.SIGCONT) }

// signalTree stops or continues the jail and all below it. Parents stop before
// their children and continue after them, so that no shell sees a job stop.
func signalTree(root int, sig unix.Signal) error {
	tree := []int{root}
	for i := 0; i < len(tree); i++ {
		if sig == unix.SIGSTOP {
			// Before its children are listed, so that it can make no more.
			if err := unix.Kill(tree[i], sig); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("stopping process %d: %w", tree[i], err)
			}
		}
		tree = append(tree, Children(tree[i])...)
	}
	if sig == unix.SIGCONT {
		for _, pid := range slices.Backward(tree) {
			if err := unix.Kill(pid, sig); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("continuing process %d: %w", pid, err)
			}
		}
	}
	return nil
}

// Children lists those of a process of the host.
func Children(pid int) []int {
	var pids []int
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // a thread that has ended has no children
		for field := range strings.FieldsSeq(string(text)) {
			if child, err := strconv.Atoi(field); err == nil {
				pids = append(pids, child)
			}
		}
	}
	return pids
}

// Descendants lists a process's children, theirs, and so on.
func Descendants(pid int) []int {
	all := Children(pid)
	for i := 0; i < len(all); i++ {
		all = append(all, Children(all[i])...)
	}
	return all
}
