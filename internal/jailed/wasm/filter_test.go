package wasm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const filterChild = "filter-child"

// TestMain is also a process that makes the calls of a runtime that was taken over.
func TestMain(m *testing.M) {
	if os.Args[0] != filterChild {
		os.Exit(m.Run())
	}
	runtime.LockOSThread()
	if os.Args[1] == "on" {
		if err := errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), installFilter()); err != nil {
			panic(err)
		}
	}
	_, plain := unix.Open("plain", unix.O_CREAT, 0o644)
	_, setID := unix.Open("set-id", unix.O_CREAT, unix.S_ISUID|0o644)
	_, socket := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	// Without the filter the child is made, and fails to find its program.
	_, fork := syscall.ForkExec("absent", nil, nil)
	// The kernel itself refuses these flags, which ask for a process.
	_, _, clone := unix.RawSyscall(unix.SYS_CLONE, unix.CLONE_SIGHAND, 0, 0)
	for _, err := range []error{plain, setID, socket, fork, clone, unix.Chmod("plain", 0o600), unix.Exec("absent", nil, nil), unix.Unshare(0)} {
		errno, _ := errors.AsType[unix.Errno](err)
		fmt.Print(unix.ErrnoName(errno), ",")
	}
	os.Exit(0)
}

func TestFilter(t *testing.T) {
	for filter, want := range map[string]string{"off": ",,,ENOENT,EINVAL,,ENOENT,,", "on": "," + strings.Repeat("ENOSYS,", 7)} {
		child := &exec.Cmd{Path: "/proc/self/exe", Args: []string{filterChild, filter}, Dir: t.TempDir()}
		if got, err := child.CombinedOutput(); err != nil || string(got) != want {
			t.Errorf("with the filter %s: got %q (%v), want %q", filter, got, err, want)
		}
	}
}
