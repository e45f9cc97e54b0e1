package kit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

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

// Runtime is runsc or runc, as the start of a command line.
type Runtime []string

// Runsc returns runsc with its default flags, and what removes the mount that it leaves for its next start.
func (l *Lab) Runsc() (Runtime, func(), error) {
	if os.Geteuid() != 0 {
		return nil, nil, errors.New("run this as root, which runsc needs")
	}
	program, err := buildRunsc()
	return Runtime{program, "--root", l.Dir + "/runsc"}, func() { _ = unix.Unmount(l.Dir+"/runsc/null-netns", unix.MNT_DETACH) }, err
}

// Bare is runsc with no network to set up, no cgroup to join, and no layer.
func (r Runtime) Bare() Runtime {
	return slices.Concat(r, Runtime{"--network=none", "--ignore-cgroups", "--overlay2=none"})
}

// Command prepares one of its commands.
func (r Runtime) Command(args ...string) *exec.Cmd {
	return exec.Command(r[0], slices.Concat(r[1:], args)...)
}
