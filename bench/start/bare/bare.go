// Package bare prepares the runsc and runc that benchmarks compare Glassroom with. It runs on the host.
package bare

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// BuildRunsc builds the gVisor that Glassroom links, with the helpers that it ships with.
func BuildRunsc() (string, error) {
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

// WriteBundle describes a container that sees the host's system folders.
func WriteBundle(dir string, args []string) error {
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
