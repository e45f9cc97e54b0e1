// Package export writes a policy for other tools to enforce. It runs on the
// host. What a target cannot express is left closed where the target can close
// it, and is listed either way.
package export

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Formats lists the targets.
func Formats() []string { return []string{"docker", "seccomp", "apparmor", "kubernetes"} }

// Options are what a policy does not say.
type Options struct {
	// Name names the profile or the Job.
	Name string
	// Command is what the container runs. Empty leaves it to the image.
	Command []string
	// Path lists the folders in which names of commands are looked up.
	Path []string
}

// Result is an exported policy.
type Result struct {
	Format string `json:"format"`
	Text   string `json:"text"`
	Gaps   []Gap  `json:"not_expressed"`
}

// Gap is a part of the policy that the target cannot express.
type Gap struct {
	Key string `json:"key"`
	// Tighter says that the export denies more than the policy. Otherwise it
	// enforces less.
	Tighter bool   `json:"tighter"`
	Effect  string `json:"effect"`
}

func (g Gap) String() string {
	side := "NOT ENFORCED"
	if g.Tighter {
		side = "tighter"
	}
	return plain.Line(fmt.Sprintf("%s (%s): %s", g.Key, side, g.Effect))
}

type exporter struct {
	*policy.Policy
	Options
	gaps []Gap
}

// Export writes a valid policy in one of Formats.
func Export(format string, p *policy.Policy, options Options) (Result, error) {
	x := &exporter{Policy: p, Options: options}
	write := map[string]func() (string, error){
		"docker": x.docker, "seccomp": x.seccomp, "apparmor": x.apparmor, "kubernetes": x.kubernetes,
	}[format]
	if write == nil {
		return Result{}, fmt.Errorf("unknown format %q; %s", format, spelling.Hint(format, Formats()))
	}
	if strings.Trim(x.Name, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" || x.Name != strings.Trim(x.Name, "-") ||
		x.Name == "" || len(x.Name) > 63 {
		return Result{}, fmt.Errorf("%q is not a name of up to 63 lower-case letters, digits and dashes", x.Name)
	}
	if p.Isolation == policy.Wasm {
		return Result{}, fmt.Errorf(
			"%s confines Linux programs, and cannot express `isolation: wasm`; export with --isolation gvisor or container", format)
	}
	x.tighter(p.Docker.Engine, "docker", "there is no Docker engine inside, and no image is pulled for one")
	text, err := write()
	return Result{Format: format, Text: text, Gaps: x.gaps}, err
}

func (x *exporter) tighter(applies bool, key, effect string) {
	if applies {
		x.gaps = append(x.gaps, Gap{key, true, effect})
	}
}

func (x *exporter) unenforced(applies bool, key, effect string) {
	if applies {
		x.gaps = append(x.gaps, Gap{key, false, effect})
	}
}

// noSupervisor lists what only Glassroom's own gateway and recorder can do.
func (x *exporter) noSupervisor() {
	x.tighter(len(x.Secrets) > 0, "secrets", "left out, since the real values would have to go in")
	x.tighter(len(x.Network.Publish)+len(x.Network.Forward) > 0, "network.publish, network.forward", "no ports are opened")
	x.tighter(x.Home != "", "home", "no home folder is kept")
	x.tighter(x.Cache, "cache", "no cache is kept")
	x.tighter(len(x.Filesystem.Files) > 0, "filesystem.files", "the files are not made")
	x.unenforced(x.Limits.Output != 0 || x.Limits.IO != 0, "limits.output, limits.io", "there is no such limit")
	x.unenforced(x.Guard != policy.Guard{ScreenInput: policy.ScreenOff}, "guard", "output and input are not checked")
	x.unenforced(x.Tools.Restricted(), "tools", "MCP calls are not checked")
	x.unenforced(true, "audit, alerts", "nothing is recorded or monitored")
}

func (x *exporter) hasNetwork() bool {
	return len(x.Network.Allow) > 0 || x.Network.Unlisted == policy.UnlistedAsk
}

func (x *exporter) hasWorkspace() bool {
	return x.Workspace.Path != "" && x.Workspace.Mode != policy.WorkspaceNone
}

// variables lists the names in env, without those that need a secret.
func (x *exporter) variables() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(x.Env)), func(name string) bool { return strings.Contains(x.Env[name], "${secrets.") })
}

func (x *exporter) heading() string {
	text := "# Exported from a Glassroom policy. What this format cannot express:\n"
	for _, gap := range x.gaps {
		text += "#   " + gap.String() + "\n"
	}
	return text
}
