package why

import (
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const credentialWarning = "This would expose a credential: the workload could read it, and send it to any host it may reach. " +
	"Bind it under secrets instead, so that only a placeholder goes in."

func (x *Explainer) file(e audit.Event) Remedy {
	name, w := path.Clean(e.Target), x.policy.Workspace
	if e.To != "" && x.rules.File(name, false, true).Allowed() {
		name = path.Clean(e.To)
	}
	switch {
	case !path.IsAbs(name):
		return noRule
	case e.Rule == hide.CredentialsRule && !project.Contains(w.Path, name):
		naming := adding(func(p *policy.Policy) { p.Filesystem.Read = []string{name} })
		return Remedy{Policy: naming, Flags: []string{"--ro", name}, Warning: credentialWarning}
	case strings.HasPrefix(e.Rule, "workspace.hide"):
		rel := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`).Replace(strings.TrimPrefix(name, w.Path))
		return Remedy{Policy: adding(func(p *policy.Policy) { p.Workspace.Show = []string{rel} }), Warning: credentialWarning}
	case e.Rule == "workspace.mode" && w.Mode == policy.WorkspaceReadOnly:
		return Remedy{Policy: "workspace:\n  mode: review\n", Flags: []string{"--workspace", "review"}}
	case e.Rule == "workspace.mode":
		return Remedy{Advice: "Such a file can be changed only in review mode, where `glassroom apply --risky` lets it through."}
	case e.Rule == "filesystem.root" && x.policy.Isolation == policy.Wasm:
		return Remedy{Advice: "A wasm sandbox's root is always read-only. Have the module write to /tmp, its home or a shared folder."}
	case e.Rule == "filesystem.root":
		r := Remedy{
			Policy: "filesystem:\n  root: ephemeral\n",
			Flags:  []string{"--root", "ephemeral"}, Advice: "What is written there is thrown away. System folders need user: root too.",
		}
		if x.policy.Isolation == policy.Container {
			r.Policy, r.Flags = "isolation: gvisor\n"+r.Policy, append([]string{"--isolation", "gvisor"}, r.Flags...)
		}
		return r
	case slices.Contains(x.policy.Filesystem.Read, name):
		return Remedy{Advice: "Move " + e.Rule + " to filesystem.write."}
	}
	r := Remedy{Policy: adding(func(p *policy.Policy) { p.Filesystem.Read = []string{name} }), Flags: []string{"--ro", name}}
	if e.Kind != audit.FileRead {
		r = Remedy{
			Policy: adding(func(p *policy.Policy) { p.Filesystem.Write = []string{name} }), Flags: []string{"--rw", name},
			Advice: "It is then written at once, with no review. For a file that does not exist yet, share its folder.",
		}
	}
	if x.policy.Isolation == policy.Wasm {
		r.Advice = strings.TrimSpace(r.Advice + " The module must name it directly, since no link leads out of a shared folder.")
	}
	if HoldsCredentials(e, x.home) {
		r.Warning = credentialWarning
	}
	return r
}

// HoldsCredentials guesses, on the careful side, whether sharing the path of a
// blocked file event would expose a credential.
func HoldsCredentials(e audit.Event, home string) bool {
	name := path.Clean(e.Target)
	hider, err := hide.New([]string{".*", "*[Cc]redential*", "*[Ss]ecret*", "*[Tt]oken*", "*[Pp]assw*"}, nil)
	return err != nil || strings.Contains(e.Reason, "credential") || project.TooWide(name, home) || path.Dir(name) == "/home" ||
		hider.Class(name, false) >= hide.Settings
}

// Writable reports whether a sandbox can write the place of an executable, in
// which case no rule can tie the path to one program.
func Writable(p *policy.Policy, exe string) bool {
	folders := slices.Concat([]string{"/tmp", "/var/tmp", "/dev", "/run", "/proc"}, p.Filesystem.Write)
	if p.Workspace.Mode == policy.WorkspaceReview || p.Workspace.Mode == policy.WorkspaceDirect {
		folders = append(folders, p.Workspace.Path)
	}
	within := func(folder string) bool { return project.Contains(folder, exe) }
	if slices.ContainsFunc(p.Filesystem.Read, within) && !slices.ContainsFunc(p.Filesystem.Write, within) {
		return false
	}
	return !path.IsAbs(exe) || strings.HasPrefix(exe, "/memfd:") || slices.ContainsFunc(folders, within)
}

func (x *Explainer) command(e audit.Event) Remedy {
	if e.Rule != policy.DefaultRule || strings.ContainsAny(e.Target, `*?[{\`) {
		return noRule
	}
	if Writable(x.policy, e.Target) {
		return Remedy{
			Advice: "The sandbox can write that place, so no entry in commands.allow can name it. " +
				"Run it through an allowed interpreter, or share its folder read-only.",
		}
	}
	r := Remedy{Policy: adding(func(p *policy.Policy) { p.Commands.Allow = []string{e.Target} })}
	name := strings.TrimRight(path.Base(e.Target), "0123456789.")
	if slices.Contains([]string{"sh", "bash", "dash", "zsh", "busybox", "python", "node", "perl", "ruby", "php"}, name) {
		r.Warning = "An interpreter can do whatever the sandbox may, without running another command."
	}
	return r
}
