package export

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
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
	x.unenforced(x.Isolation == policy.MicroVM, "isolation",
		"the container shares the host's kernel, unless you add a --runtime such as Kata")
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
	folders, rules := slices.Concat(x.Filesystem.Read, x.Filesystem.Write), hide.Rules{Hide: x.Workspace.Hide, Show: x.Workspace.Show}
	if w := x.Workspace; x.hasWorkspace() {
		folders, rules.Workspace = append(folders, w.Path), w.Path
		lines = append(lines, bind(w.Path, w.Path, w.Mode == policy.WorkspaceDirect), "--workdir "+plain.ShellWord(w.Path))
		x.tighter(w.Mode == policy.WorkspaceReview, "workspace.mode", "there is no review, so the project is read-only")
		x.unenforced(w.Mode == policy.WorkspaceDirect, "workspace.mode",
			"git hooks and other files that run on the host later are not protected")
	}
	x.unenforced(len(folders) > 0, "workspace.hide", "only the files that exist now are hidden; export again after adding one")
	masks, err := x.dockerMasks(folders, rules)
	return append(lines, masks...), err
}

// dockerMasks covers the files of the shared folders that a sandbox would not get as they are.
func (x *exporter) dockerMasks(shares []string, rules hide.Rules) (lines []string, err error) {
	var roots []judge.Root
	for _, share := range shares {
		real, _ := filepath.EvalSymlinks(share) // what is not there yet has nothing to hide
		if info, err := os.Stat(real); err == nil && info.IsDir() {
			roots = append(roots, judge.Root{Path: real, As: share})
		} else {
			rules.Named = append(rules.Named, real)
		}
	}
	hiding, err := judge.Open(rules, roots...)
	if err != nil {
		return nil, fmt.Errorf("look for files to hide: %w", err)
	}
	defer hiding.Close()
	for _, root := range roots {
		survey, err := workspace.SurveyRoot(root.Path, hiding, func(string) bool { return false }, nil)
		if err != nil {
			return nil, err
		}
		for _, name := range slices.Concat(survey.Closed, slices.Sorted(maps.Keys(survey.Withheld))) {
			target := root.As + "/" + name
			x.tighter(survey.Withheld[name].Differs(), target, "it is empty, since only Glassroom can serve it without its credentials")
			// A mount on a link would land on its target, which has its own name.
			switch info, err := os.Lstat(root.Path + "/" + name); {
			case err != nil || info.Mode()&fs.ModeSymlink != 0:
			case info.IsDir(): // Not a tmpfs: podman fills one with the files that it covers.
				lines = append(lines, `--mount "source=$work/empty",`+csvWord("type=bind", "target="+target, "readonly"))
			default:
				lines = append(lines, bind("/dev/null", target, false))
			}
		}
	}
	// A folder may be shared both by itself and with the workspace.
	if slices.Sort(lines); len(lines) > maxMasks {
		return nil, fmt.Errorf("over %d files are hidden, and each needs a mount; hide their folders instead", maxMasks)
	}
	return slices.Compact(lines), nil
}
