//go:build !cgo

package sentry

import (
	"encoding/binary"
	"errors"
	"flag"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/boot/filter/config"
)

var update = flag.Bool("update", false, "write the compiled filters")

func TestCompiledFilters(t *testing.T) {
	// The rules name the kernel's process id, which is 1.
	if os.Getpid() != 1 {
		cmd := exec.Command("/proc/self/exe", "-test.run=^TestCompiledFilters$", "-update="+flag.Lookup("update").Value.String())
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWPID,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	if *update {
		if err := errors.Join(os.RemoveAll("filters"), os.Mkdir("filters", 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	for _, access := range []config.HostFSAccess{config.HostFSReadOnly, config.HostFSReadWrite} {
		program, name := filterProgram(access)
		fresh, _, err := program.Build()
		if err != nil {
			t.Fatal(err)
		}
		if *update {
			code, err := binary.Append(nil, binary.LittleEndian, fresh)
			if err = errors.Join(err, os.WriteFile(name, code, 0o644)); err != nil {
				t.Fatal(err)
			}
		} else if built, err := buildFilter(access); err != nil || !slices.Equal(built, fresh) {
			t.Errorf("%s is not what its rules compile to: %v", name, err)
		}
		// The rules name the kernel's priority too, and the compiled ones are for the usual one.
		const usual = 20
		priority, _ := unix.Getpriority(unix.PRIO_PROCESS, 0)
		if _, err := os.Stat(name); err != nil && priority == usual {
			t.Errorf("the %v filter is compiled at every start; run this test with -update", access)
		}
	}
}
