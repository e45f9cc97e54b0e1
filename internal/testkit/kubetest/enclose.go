// Package kubetest runs a real Kubernetes cluster of two nodes, for tests and
// benchmarks. It runs on the host, as root, and needs .ci/needs/kube.txt.
//
// The cluster and its caller live in namespaces of their own, with no link to
// the machine's network, and end together.
package kubetest

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var (
	//go:embed walls.sh
	wallsScript string
	//go:embed enclose.sh
	encloseScript string
)

const (
	folderVariable = "KUBETEST_FOLDER"
	cgroupPrefix   = "kubetest-"
	namespaces     = syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC
)

// Enclosed reports whether this process was started by Enclose.
func Enclosed() bool { return os.Getenv(folderVariable) != "" && os.Getpid() == 1 }

// Enclose builds the image, then runs this program again with args, as process 1
// of new namespaces, where it can call Start. Nothing is left when it returns.
func Enclose(args ...string) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("a cluster needs root")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "kubetest")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := build(dir); err != nil {
		return err
	}
	parents, err := ownCgroups()
	if err != nil {
		return err
	}
	name := cgroupPrefix + strconv.Itoa(os.Getpid())
	defer func() { err = errors.Join(err, removeCgroups(parents, name)) }()

	cmd := exec.Command("bash", append([]string{"-c", wallsScript + encloseScript, "enclose", name, strings.Join(parents, " "), self}, args...)...)
	cmd.Env = append(os.Environ(), folderVariable+"="+dir)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // the signal comes when the forking thread ends
	defer runtime.UnlockOSThread()
	return cmd.Run()
}

// ownCgroups lists this process's folder in each hierarchy of cgroup v1.
func ownCgroups() (folders []string, err error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(text)) {
		if field := strings.SplitN(strings.TrimSpace(line), ":", 3); len(field) == 3 && field[1] != "" {
			folders = append(folders, filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(field[1], "name="), field[2]))
		}
	}
	if err == nil && len(folders) == 0 {
		err = errors.New("the test cluster needs a host with cgroup v1")
	}
	return folders, err
}

// removeCgroups removes those called name, and those of a caller that was killed.
func removeCgroups(parents []string, name string) error {
	var errs []error
	for _, parent := range parents {
		tops, _ := filepath.Glob(filepath.Join(parent, cgroupPrefix+"*")) // the pattern is well formed
		for _, top := range tops {
			_, err := os.Stat("/proc/" + strings.TrimPrefix(filepath.Base(top), cgroupPrefix))
			if filepath.Base(top) == name || errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, removeCgroup(top))
			}
		}
	}
	return errors.Join(errs...)
}

func removeCgroup(top string) error {
	var folders []string
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			folders = append(folders, path)
		}
		return err
	})
	for _, folder := range slices.Backward(folders) {
		// The kernel lets go of ended processes a moment later.
		for try := 0; syscall.Rmdir(folder) == syscall.EBUSY; try++ {
			if try == 200 {
				return fmt.Errorf("the cgroup %s is still in use", folder)
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
	return err
}
