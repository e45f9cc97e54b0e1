package export

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/hide"
	"github.com/glassroom-sandbox/glassroom/internal/plain"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxMasks bounds the hidden files that get a mount each.
const maxMasks = 500

// csvWord quotes the value of a --mount, which is one line of CSV.
func csvWord(fields ...string) string {
	var line strings.Builder
	w := csv.NewWriter(&line)
	_ = w.Write(fields) // a Builder takes anything
	w.Flush()
	return plain.ShellWord(strings.TrimSuffix(line.String(), "\n"))
}

func bind(source, target string, writable bool) string {
	fields := []string{"type=bind", "source=" + source, "target=" + target}
	if !writable {
		fields = append(fields, "readonly")
	}
	return "--mount " + csvWord(fields...)
}

// docker writes a script that runs its arguments in a container.
func (x *exporter) docker() (string, error) {
	profile, err := x.seccompProfile()
	if err != nil {
		return "", err
	}
	profileJSON, err := json.Marshal(profile)
	if err != nil {
		return "", err
	}
	mounts, err := x.dockerMounts()
	if err != nil {
		return "", err
	}
	lines := append(x.dockerOptions(), mounts...)
	image := plain.ShellWord(x.Image)
	if x.Image == policy.HostImage {
		image = `"${IMAGE:?set IMAGE to the image to run}"`
		x.tighter(true, "image", "a container cannot use the host's system folders; set IMAGE")
	}
	last := "-- " + image
	for _, word := range x.Command {
		last += " " + plain.ShellWord(word)
	}
	x.tighter(x.hasNetwork(), "network.allow", "Docker cannot allow hosts by name, so there is no network")
	x.tighter(x.User == policy.UserRoot, "user", "the workload is not root")
	x.tighter(x.Filesystem.Root == policy.RootEphemeral, "filesystem.root", "the root is read-only")
	x.unenforced(x.Commands.Restricted(), "commands", "any command runs; see the apparmor export")
	x.unenforced(x.Isolation == policy.MicroVM, "isolation", "the container shares the host's kernel, unless you add a --runtime such as Kata")
	x.unenforced(x.Isolation == policy.GVisor, "syscalls", "runsc applies the filter only while its own --oci-seccomp is on")
	x.unenforced(x.Limits.Time != 0, "limits.time", "the container runs until it ends")
	x.unenforced(len(x.Filesystem.Write) > 0 || x.Workspace.Mode == policy.WorkspaceDirect, "limits.disk", "writable folders have no quota")
	x.noSupervisor()
	return "#!/bin/sh\n" + x.heading() + `# Usage: sh THIS-FILE COMMAND... Set DOCKER=podman to use podman.
set -eu
user=$(id -u):$(id -g)
[ "$(id -u)" != 0 ] || user=1000:1000
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/empty"
echo ` + plain.ShellWord(string(profileJSON)) + ` >"$work/seccomp.json"
${DOCKER:-docker} run --rm --interactive \
  ` + strings.Join(append(lines, last), " \\\n  ") + " \"$@\"\n", nil
}

func (x *exporter) dockerOptions() []string {
	lines := []string{
		`--user "$user" --cap-drop ALL --security-opt no-new-privileges --security-opt "seccomp=$work/seccomp.json"`,
		"--network none --read-only --env HOME=/home/sandbox",
	}
	option := func(applies bool, format string, args ...any) {
		if applies {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	l := x.Limits
	option(x.Isolation == policy.GVisor, "--runtime runsc")
	option(x.Jail.AppArmor != "", "--security-opt %s", plain.ShellWord("apparmor="+x.Jail.AppArmor))
	x.unenforced(x.Jail.SELinux != "", "jail.selinux", "the engine's own label applies")
	option(l.Memory != 0, "--memory %[1]d --memory-swap %[1]d", int64(l.Memory))
	option(l.CPUs != 0, "--cpus %g", l.CPUs)
	option(l.Processes != 0, "--pids-limit %d", l.Processes)
	scratch := "rw,nosuid,nodev,mode=1777," + map[bool]string{true: "noexec", false: "exec"}[x.Filesystem.NoExec]
	if l.Scratch != 0 {
		scratch += fmt.Sprintf(",size=%d", max(int64(l.Scratch)/2, 1))
	}
	option(true, "--tmpfs /tmp:%[1]s --tmpfs /home/sandbox:%[1]s", scratch)
	for _, name := range x.variables() {
		option(true, "--env %s", plain.ShellWord(name+"="+x.Env[name]))
	}
	return lines
}

func (x *exporter) dockerMounts() (lines []string, err error) {
	for _, path := range x.Filesystem.Read {
		lines = append(lines, bind(path, path, false))
	}
	for _, path := range x.Filesystem.Write {
		lines = append(lines, bind(path, path, true))
	}
	if !x.hasWorkspace() {
		return lines, nil
	}
	w := x.Workspace
	lines = append(lines, bind(w.Path, w.Path, w.Mode == policy.WorkspaceDirect), "--workdir "+plain.ShellWord(w.Path))
	x.tighter(w.Mode == policy.WorkspaceReview, "workspace.mode", "there is no review, so the project is read-only")
	x.unenforced(w.Mode == policy.WorkspaceDirect, "workspace.mode", "git hooks and other files that run on the host later are not protected")
	x.unenforced(true, "workspace.hide", "only the files that exist now are hidden; export again after adding one")
	hider, err := hide.New(w.Hide, w.Show)
	if err != nil {
		return nil, err
	}
	masks := 0
	err = filepath.WalkDir(w.Path, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fmt.Errorf("look for files to hide: %w", err)
		}
		// A mount on a link would land on its target, which has its own name.
		if entry.Type()&fs.ModeSymlink != 0 || !hider.Hidden(strings.TrimPrefix(path, w.Path), entry.IsDir()) {
			return nil
		}
		if masks++; masks > maxMasks {
			return fmt.Errorf("over %d files are hidden, and each needs a mount; hide their folders instead", maxMasks)
		}
		if !entry.IsDir() {
			lines = append(lines, bind("/dev/null", path, false))
			return nil
		}
		// Not a tmpfs: podman fills one with the files that it covers.
		lines = append(lines, `--mount "source=$work/empty",`+csvWord("type=bind", "target="+path, "readonly"))
		return fs.SkipDir
	})
	return lines, err
}
