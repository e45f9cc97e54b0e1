package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/verify/puppet"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// diagnose tries things out, since settings alone do not say what a host allows.
func diagnose(ctx context.Context) *diagnosis {
	d := &diagnosis{Ready: true, Limits: map[string][]limitReport{}}
	var host unix.Utsname
	_ = unix.Uname(&host) // cannot fail
	release := unix.ByteSliceToString(host.Release[:])
	d.add("kernel", "Linux "+release+" on "+runtime.GOARCH, checkKernel(release), checkWarning)

	jailed := d.add("user namespaces", "a jail can be built", jail.Probe(), checkFailed)
	scratch, ok := d.checkState()
	if !ok {
		return d
	}
	defer store.RemoveTree(scratch) //nolint:errcheck // it has only the trial runs
	if !jailed {
		return d
	}
	var last *store.Info
	for _, kind := range []policy.Isolation{policy.GVisor, policy.Container, policy.Wasm, policy.MicroVM} {
		otherwise := checkWarning
		if kind == policy.GVisor {
			otherwise = checkFailed
		}
		info, err := trialRun(ctx, scratch, kind)
		if d.add(string(kind), "a sandbox starts and keeps changes for review", err, otherwise) {
			for _, l := range info.Limits {
				d.Limits[string(kind)] = append(d.Limits[string(kind)], limitReport{l.Name, l.Mechanism, l.Hard})
			}
			last = &info
		}
	}
	if last != nil {
		var err error
		if last.LimitsNote != "" {
			err = errors.New("some limits are soft, as there is no cgroup to enforce them\n" + last.LimitsNote)
		}
		d.add("cgroups", "the kernel limits memory, CPU and processes", err, checkWarning)
	}
	d.checkDocker()
	return d
}

// checkKernel wants 5.15, the first long-term release in which RLIMIT_NPROC
// counts in a user namespace. The mount calls that a jail needs came earlier.
func checkKernel(release string) error {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 15) {
		return fmt.Errorf("this is Linux %s, and Glassroom is made for 5.15 or later\nInstall a newer kernel", release)
	}
	return nil
}

// checkState returns a new folder inside the state folder.
func (d *diagnosis) checkState() (scratch string, ok bool) {
	const name = "state folder"
	st, err := openStore()
	var disk unix.Statfs_t
	if err == nil {
		err = unix.Statfs(st.Dir(), &disk)
	}
	if err == nil {
		scratch, err = os.MkdirTemp(st.Dir(), "doctor-")
	}
	if err != nil {
		return "", d.add(name, "", fmt.Errorf("%w\nSet GLASSROOM_HOME to a folder of your own on a local disk", err), checkFailed)
	}
	free := int64(disk.Bavail) * disk.Bsize
	detail := fmt.Sprintf("%s, %s free", st.Dir(), timeline.Size(free))
	otherwise := checkWarning
	switch xattrs := unix.Setxattr(scratch, "user.glassroom", []byte("y"), 0); {
	case xattrs != nil:
		otherwise = checkFailed
		err = fmt.Errorf("%s does not support the extended attributes that review needs (%w)\n"+
			"Set GLASSROOM_HOME to a folder on ext4, XFS or Btrfs", st.Dir(), xattrs)
	case disk.Type == unix.TMPFS_MAGIC:
		err = fmt.Errorf("%s is in memory, so changes count against limits.memory and are lost at a restart\n"+
			"Set GLASSROOM_HOME to a folder on a disk", st.Dir())
	case free < int64(policy.GiB):
		err = fmt.Errorf("%s\nRun `glassroom prune`, or set GLASSROOM_HOME to a folder on a larger disk", detail)
	}
	d.add(name, detail, err, otherwise)
	return scratch, true
}

// trialRun changes a small project under every limit that a policy can set.
func trialRun(ctx context.Context, scratch string, kind policy.Isolation) (store.Info, error) {
	state, project := filepath.Join(scratch, "state"), filepath.Join(scratch, string(kind))
	if err := errors.Join(os.MkdirAll(project+"/folder", 0o755), os.WriteFile(project+"/file", nil, 0o644)); err != nil {
		return store.Info{}, err
	}
	p := policy.Default(policy.Standard)
	p.Isolation, p.Workspace.Path = kind, project
	p.Limits.CPUs, p.Limits.IO = float64(runtime.NumCPU()), policy.Throughput(policy.GiB)
	p.Limits.Time, p.Limits.CommandTime = policy.Duration(time.Minute), policy.Duration(time.Minute)
	var said strings.Builder
	try := glassroom.Run
	if kind == policy.Wasm {
		try = trialModule
	}
	result, err := try(ctx, glassroom.Config{
		Policy: p, StateDir: state, Environ: os.Environ(), Dir: project,
		Main: &glassroom.Command{
			Args:   []string{"/bin/sh", "-c", "echo changed >> file && rmdir folder && mkdir folder"},
			Stdout: &said, MergeOutput: true,
		},
	})
	if err != nil {
		return store.Info{}, err
	} else if result.Status != 0 {
		return store.Info{}, fmt.Errorf("a trial command exited %d: %s", result.Status, plain.Line(result.Reason+said.String()))
	}
	st, err := store.Open(state)
	if err != nil {
		return store.Info{}, err
	}
	run, err := st.Resolve(result.ID, project)
	if err != nil {
		return store.Info{}, err
	}
	return run.Info(), nil
}

// trialModule is doctor's trial run with a module in place of the shell.
func trialModule(ctx context.Context, config glassroom.Config) (glassroom.Result, error) {
	module := config.Dir + "/trial.wasm"
	if err := os.WriteFile(module, puppet.Module(), 0o644); err != nil {
		return glassroom.Result{}, err
	}
	stdin, orders := io.Pipe()
	answers, stdout := io.Pipe()
	defer stdin.Close()
	config.Main = &glassroom.Command{Args: []string{module}, Stdin: stdin, Stdout: stdout, Stderr: config.Main.Stdout}
	go func() {
		defer orders.Close()
		// A failure shows in the result.
		_, _ = puppet.NewClient(orders, answers).Do(prober.Step{Op: prober.Write, Path: config.Dir + "/file", Data: []byte("changed\n")})
	}()
	result, err := glassroom.Run(ctx, config)
	stdout.Close()
	if err == nil && result.Status == 0 && result.Changed != 1 {
		err = fmt.Errorf("a trial module changed one file, but review has %d", result.Changed)
	}
	return result, err
}
