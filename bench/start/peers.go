package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

func prepare(dir, glassroom string) ([]runner, error) {
	project, settings := dir+"/project", dir+"/srt.json"
	const noNetwork = `{"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`
	if err := errors.Join(os.Mkdir(project, 0o755), os.WriteFile(settings, []byte(noNetwork), 0o644)); err != nil {
		return nil, err
	}
	runsc, err := buildRunsc()
	if err != nil {
		return nil, err
	}
	inProject := func(prefix ...string) func(...string) (*exec.Cmd, error) {
		return func(args ...string) (*exec.Cmd, error) {
			cmd := exec.Command(prefix[0], slices.Concat(prefix[1:], args)...)
			cmd.Dir, cmd.Env = project, append(os.Environ(), "GLASSROOM_HOME="+dir+"/state")
			return cmd, nil
		}
	}
	started := 0
	inBundle := func(runtime ...string) func(...string) (*exec.Cmd, error) {
		return func(args ...string) (*exec.Cmd, error) {
			started++
			cmd, _ := inProject(runtime...)("run", "--bundle", dir, "bench-"+strconv.Itoa(os.Getpid())+"-"+strconv.Itoa(started))
			return cmd, writeBundle(dir, args)
		}
	}
	return []runner{
		{"gvisor", inProject(glassroom, "run", "--")},
		{"container", inProject(glassroom, "run", "--isolation=container", "--")},
		{"srt", inProject("srt", "--settings", settings)},
		// Bare: no network to set up, no cgroup to join, and no layer.
		{"runsc", inBundle(runsc, "--root", dir+"/runsc", "--network=none", "--ignore-cgroups", "--overlay2=none")},
		{"runc", inBundle("runc", "--root", dir+"/runc")},
	}, nil
}

// buildRunsc builds the gVisor that Glassroom links, with the helpers that it ships with.
func buildRunsc() (string, error) {
	const module = "gvisor.dev/gvisor"
	listed, err := exec.Command("go", "list", "-m", "-f", "{{.Version}} {{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("finding gVisor's source: %w", err)
	}
	version, source, _ := strings.Cut(strings.TrimSpace(string(listed)), " ")
	dir := filepath.Join(cmp.Or(os.Getenv("GLASSROOM_TOOLS"), ".tools"), "runsc-"+version)
	if dir, err = filepath.Abs(dir); err != nil {
		return "", err
	}
	if _, err := os.Stat(dir + "/runsc"); err == nil {
		return dir + "/runsc", nil
	}
	helper := func(name, file string) []string {
		return []string{"cc", "-O2", "-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-o", dir + "/gvisor-bin/" + name, source + "/runsc/" + file}
	}
	for _, step := range [][]string{
		{"mkdir", "-p", dir + "/gvisor-bin"},
		{"go", "install", module + "/runsc/cmd/sentry@" + version},
		{"mv", dir + "/sentry", dir + "/gvisor-bin/gvisor_sentry"},
		helper("gvisor-sentry-prewarmer", "prewarmer/prewarmer.c"),
		helper("gvisor-proc-umounter", "procumounter/procumounter.c"),
		helper("runsc-fd-parking", "fdparking/fdparking.c"),
		{"go", "install", module + "/runsc@" + version},
	} {
		cmd := exec.Command(step[0], step[1:]...)
		cmd.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building runsc: %s: %w: %s", step, err, output)
		}
	}
	return dir + "/runsc", nil
}

// writeBundle describes a container that sees the host's system folders.
func writeBundle(dir string, args []string) error {
	spec := specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "rootfs", Readonly: true},
		Process: &specs.Process{Args: args, Cwd: "/", Env: []string{"PATH=/usr/bin:/bin"}, NoNewPrivileges: true},
		Mounts:  []specs.Mount{{Destination: "/proc", Type: "proc", Source: "proc"}, {Destination: "/dev", Type: "tmpfs", Source: "tmpfs"}},
		Linux:   &specs.Linux{},
	}
	for _, kind := range []specs.LinuxNamespaceType{specs.PIDNamespace, specs.NetworkNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.MountNamespace} {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind})
	}
	if err := os.MkdirAll(dir+"/rootfs", 0o755); err != nil {
		return err
	}
	for _, folder := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if target, err := os.Readlink(folder); err == nil {
			if err := os.Symlink(target, dir+"/rootfs"+folder); err != nil && !os.IsExist(err) {
				return err
			}
		} else if !os.IsNotExist(err) {
			spec.Mounts = append(spec.Mounts, specs.Mount{Destination: folder, Type: "bind", Source: folder, Options: []string{"rbind", "ro"}})
		}
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile(dir+"/config.json", encoded, 0o644)
}
