package engine

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
)

// runc changes what a container or a process in one is to get, and then becomes the real runc. Every
// container passes here, a build's steps too, and Docker's own account of it stays as it was.
func runc(settings *docker.Settings, args []string) (err error) {
	if bundle, ok := valueOf(args, "--bundle"); ok {
		err = edit(path.Join(bundle, "config.json"), func(spec *specs.Spec) { adapt(spec, bundle, settings) })
	} else if file, ok := valueOf(args, "--process"); ok {
		err = edit(file, func(process *specs.Process) { process.Env = withTrust(process.Env, settings.Trust) })
	}
	if err != nil {
		return fmt.Errorf("making the container trust the run's CA: %w", err)
	}
	return unix.Exec(settings.Programs[runcRole], append([]string{runcRole}, args...), os.Environ())
}

func valueOf(args []string, flag string) (string, bool) {
	i := slices.Index(args, flag)
	if i < 0 || i+1 == len(args) {
		return "", false
	}
	return args[i+1], true
}

func edit[T any](file string, change func(*T)) error {
	var value T
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		return err
	}
	change(&value)
	if data, err = json.Marshal(value); err != nil {
		return err
	}
	return os.WriteFile(file, data, 0o600)
}

func adapt(spec *specs.Spec, bundle string, settings *docker.Settings) {
	if spec.Linux != nil {
		maps.DeleteFunc(spec.Linux.Sysctl, func(name, _ string) bool { return !isSettable(name) })
	}
	if len(settings.Trust) == 0 || spec.Process == nil || spec.Root == nil {
		return
	}
	spec.Process.Env = withTrust(spec.Process.Env, settings.Trust)
	spec.Mounts = append(spec.Mounts,
		specs.Mount{Type: "bind", Source: docker.Trust, Destination: containerTrust, Options: []string{"bind", "ro"}})
	root := spec.Root.Path
	if !path.IsAbs(root) {
		root = path.Join(bundle, root)
	}
	if spec.Hooks == nil {
		spec.Hooks = &specs.Hooks{}
	}
	undo := specs.Hook{Path: docker.Starter, Args: append([]string{untrustRole, root}, trust(root)...)}
	spec.Hooks.Poststop = append(spec.Hooks.Poststop, undo)
}

// isSettable tries a sysctl by writing the value that it has. Compose files often tune those that gVisor lacks, such as somaxconn.
func isSettable(name string) bool {
	file := "/proc/sys/" + strings.ReplaceAll(name, ".", "/")
	value, err := os.ReadFile(file)
	return err == nil && os.WriteFile(file, value, 0) == nil
}

// lists are the variables that take several values, with what separates those.
var lists = map[string]string{"PYTHONPATH": ":", "JAVA_TOOL_OPTIONS": " "}

// withTrust adds the variables that a container does not set itself.
func withTrust(env, trust []string) []string {
	for _, pair := range trust {
		name, value, _ := strings.Cut(pair, "=")
		value = strings.ReplaceAll(value, docker.Trust, containerTrust)
		switch own := environ.Get(env, name); {
		case own == "":
			env = environ.Set(env, name, value)
		case lists[name] != "" && !strings.Contains(own, value):
			env = environ.Set(env, name, value+lists[name]+own)
		}
	}
	return env
}
