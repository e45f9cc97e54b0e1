package builder

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/layers"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// stepPolicy keeps the caller's rules, secrets and limits, and nothing that shares a file of the host.
func stepPolicy(ctx context.Context, config glassroom.Config) (*policy.Policy, error) {
	p, err := glassroom.ExpandPresets(ctx, config)
	if err != nil {
		return nil, err
	}
	if p.Isolation != policy.MicroVM {
		p.Isolation = policy.GVisor // a root that can be written takes a kernel of the sandbox's own
	}
	p.User, p.Home, p.Cache, p.Docker = policy.UserRoot, "", false, policy.Docker{}
	p.Workspace = policy.Workspace{Mode: policy.WorkspaceNone}
	p.Filesystem = policy.Filesystem{Root: policy.RootEphemeral, NoExec: p.Filesystem.NoExec, Files: p.Filesystem.Files}
	p.Network.Publish = nil
	// The preset gives pnpm the store that it has on the host. An image's is its own affair.
	if _, chosen := config.Policy.Env[pnpmStore]; !chosen || strings.HasPrefix(p.Env[pnpmStore], "~/") {
		delete(p.Env, pnpmStore)
		delete(p.Filesystem.Files, "~/.config/pnpm/rc")
	}
	return p, p.Validate()
}

const pnpmStore = "PNPM_CONFIG_STORE_DIR"

// policyKeys returns what of the policy a command can see, and the whole of it.
func (b *build) policyKeys() (seen, whole string, err error) {
	encoded, err := json.Marshal(b.policy)
	seen = fmt.Sprintf("%q %q %q", b.policy.Env, b.policy.Filesystem.Files, slices.Sorted(maps.Keys(b.policy.Secrets)))
	return seen, string(encoded), err
}

// checkRun finds, before anything runs, what the policy cannot give a RUN. It takes nil for another step.
func (b *build) checkRun(run *dockerfile.Run) error {
	if run == nil {
		return nil
	}
	if b.policy.Filesystem.NoExec {
		return errclass.Unsupported("filesystem.noexec, which level strict sets, cannot be enforced for a RUN, as its /tmp is part " +
			"of the image; set it to false in the build's policy")
	}
	for _, mount := range run.Mounts {
		if mount.Type == dockerfile.Secret && mount.Required && b.secretFor(mount) == "" {
			return fmt.Errorf("it requires the secret %.100s; pass --secret %.100s@HOST, or add it to the policy", mount.ID, secretName(mount.ID))
		}
	}
	return nil
}

// secretName spells a mount's id as a variable.
func secretName(id string) string {
	return strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(id))
}

// secretFor names the policy's secret that a mount asks for, if there is one.
func (b *build) secretFor(mount dockerfile.Mount) string {
	for _, name := range []string{mount.ID, secretName(mount.ID)} {
		if _, ok := b.policy.Secrets[name]; ok {
			return name
		}
	}
	return ""
}

const (
	ownFolder = "/etc/glassroom"
	gitconfig = "/etc/gitconfig"
	// runBundle has the run's CA, whatever a step does to the system's bundle.
	runBundle = ownFolder + "/ca-bundle.pem"
)

// prepared is one RUN's policy and command line.
type prepared struct {
	*policy.Policy
	args []string
	// homeFolders must be the user's, as made-up files lie in them.
	homeFolders []string
}

func (b *build) prepare(run *dockerfile.Run, below tree.Tree, user layers.Account) (*prepared, error) {
	p := &prepared{Policy: b.policy.Clone(), args: run.Args}
	files := map[string]string{}
	home := cmp.Or(environ.Get(run.Env, "HOME"), user.Home)
	for name, text := range p.Filesystem.Files {
		if inHome, ok := strings.CutPrefix(name, "~/"); ok {
			name = path.Join("/", home, inHome)
			if _, _, err := tree.Stat(below, name); err == nil {
				continue // as in a kept home, what is there stays
			}
			p.homeFolders = append(p.homeFolders, path.Dir(name))
		}
		files[name] = text
	}
	p.Filesystem.Files = files
	if p.Env == nil {
		p.Env = map[string]string{}
	}
	if run.Args == nil {
		script := path.Join(ownFolder, "script", path.Base(path.Join("/x", run.Script.Name)))
		files[script], p.args = run.Script.Text, append(interpreter(run.Script.Text), script)
	}
	for _, mount := range run.Mounts {
		if name := b.secretFor(mount); mount.Type == dockerfile.Secret && name != "" {
			p.addSecret(mount, name)
		}
	}
	// The settings that let git use a secret are added to this file, which must not hide the image's.
	if _, madeUp := files[gitconfig]; !madeUp && len(p.Secrets) > 0 {
		own, err := tree.ReadFile(below, gitconfig)
		if err != nil {
			return nil, err
		} else if own != nil {
			files[gitconfig] = string(own)
		}
	}
	if run.NoNetwork {
		p.Network = policy.Network{Unlisted: policy.UnlistedBlock, Deny: []string{"*"}}
	}
	return p, p.keepTrust(run, below)
}

// interpreter reads a script's first line as Linux does: a program, and at most one argument.
func interpreter(script string) []string {
	line, _, _ := strings.Cut(script[len("#!"):], "\n")
	line = strings.TrimSpace(line)
	if i := strings.IndexAny(line, " \t"); i >= 0 {
		return []string{line[:i], strings.TrimSpace(line[i:])}
	}
	return []string{line}
}

func (p *prepared) addSecret(mount dockerfile.Mount, name string) {
	if mount.Target != "" {
		p.Filesystem.Files[mount.Target] = policy.SecretRef(name)
	}
	if _, isSecret := p.Secrets[mount.Env]; mount.Env != "" && !isSecret {
		p.Env[mount.Env] = policy.SecretRef(name)
	}
}

// keepTrust is for apt and wget, which know only the system's bundle. Installing ca-certificates
// writes that anew, without the run's CA, and the same step often goes on to use them.
func (p *prepared) keepTrust(run *dockerfile.Run, below tree.Tree) error {
	if len(p.Network.Allow) == 0 && p.Network.Unlisted == policy.UnlistedBlock {
		return nil
	}
	wgetrc, err := tree.ReadFile(below, "/etc/wgetrc")
	for _, tool := range []struct{ variable, file, text string }{
		{"APT_CONFIG", ownFolder + "/apt.conf", `Acquire::https::CAInfo "` + runBundle + `";` + "\n"},
		{"SYSTEM_WGETRC", ownFolder + "/wgetrc", "ca_certificate = " + runBundle + "\n" + string(wgetrc)},
	} {
		if cmp.Or(p.Env[tool.variable], environ.Get(run.Env, tool.variable)) == "" {
			p.Env[tool.variable], p.Filesystem.Files[tool.file] = tool.file, tool.text
		}
	}
	return err
}
