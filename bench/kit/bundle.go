package kit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// NewSpec describes a container with an empty root.
func NewSpec(args []string) *specs.Spec {
	spec := &specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "rootfs", Readonly: true},
		Process: &specs.Process{Args: args, Cwd: "/", Env: []string{"PATH=/usr/bin:/bin"}, NoNewPrivileges: true},
		Mounts:  []specs.Mount{{Destination: "/proc", Type: "proc", Source: "proc"}, {Destination: "/dev", Type: "tmpfs", Source: "tmpfs"}},
		Linux:   &specs.Linux{},
	}
	for _, kind := range []specs.LinuxNamespaceType{specs.PIDNamespace, specs.NetworkNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.MountNamespace} {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind})
	}
	return spec
}

// WriteSpec makes a bundle of it.
func WriteSpec(dir string, spec *specs.Spec) error {
	encoded, err := json.Marshal(spec)
	return errors.Join(err, os.MkdirAll(dir+"/rootfs", 0o755), os.WriteFile(dir+"/config.json", encoded, 0o644))
}

// WriteBundle makes a bundle that sees the host's system folders.
func WriteBundle(dir string, args ...string) error {
	spec, err := HostSpec(dir, args...)
	if err != nil {
		return err
	}
	return WriteSpec(dir, spec)
}

// HostSpec makes the root of such a bundle, and describes it.
func HostSpec(dir string, args ...string) (*specs.Spec, error) {
	spec := NewSpec(args)
	if err := os.MkdirAll(dir+"/rootfs", 0o755); err != nil {
		return nil, err
	}
	for _, folder := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if target, err := os.Readlink(folder); err == nil {
			if err := os.Symlink(target, dir+"/rootfs"+folder); err != nil && !os.IsExist(err) {
				return nil, err
			}
		} else if !os.IsNotExist(err) {
			spec.Mounts = append(spec.Mounts, specs.Mount{Destination: folder, Type: "bind", Source: folder, Options: []string{"rbind", "ro"}})
		}
	}
	return spec, nil
}

var containers atomic.Int64

// NewName returns a name that no other container has.
func NewName() string { return fmt.Sprint("bench-", os.Getpid(), "-", containers.Add(1)) }

// Run prepares a new container of a bundle.
func (r Runtime) Run(bundle string) *exec.Cmd { return r.Command("run", "--bundle", bundle, NewName()) }

// KeepAlive starts a sandbox of cat, and returns once it answers.
func KeepAlive(cmd *exec.Cmd) (stop func() error, err error) {
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	cmd.Stderr = os.Stderr
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	stop = func() error { return errors.Join(in.Close(), cmd.Wait()) }
	if _, err = io.WriteString(in, "."); err == nil {
		_, err = out.Read(make([]byte, 1))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%q: %w", cmd.Args, err), stop())
	}
	return stop, nil
}
