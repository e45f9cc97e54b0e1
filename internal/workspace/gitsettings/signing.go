package gitsettings

import (
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

// signingKeys make git sign without being asked to.
var signingKeys = []string{"commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign"}

func isAboutSigning(s gitfile.Setting) bool { return slices.Contains(signingKeys, s.Key()) }

// SignsCommits reports whether git on the host signs the commits that a user,
// whose environment is env, makes in the project at root, an absolute path.
func SignsCommits(env []string, root string) bool {
	return isTrue(readUser(Host{Env: env, Project: root}).signing().Get("commit.gpgsign"))
}

// signing returns the settings about signing, the user's and then the project's.
func (u *user) signing() (config gitfile.Config) {
	for _, s := range u.settings {
		config = append(config, s.Setting)
	}
	if u.repo.gitDir != "" {
		left := maxConfigFiles
		config = append(config, u.projectSigning(u.repo.commonDir+"/config", &left)...)
		config = append(config, u.projectSigning(u.repo.gitDir+"/config.worktree", &left)...)
	}
	return slices.DeleteFunc(config, func(s gitfile.Setting) bool { return !isAboutSigning(s) })
}

// projectSigning reads a file of the project's own settings. It follows only the
// includes that stay in the repository, as those are the ones that work inside.
func (u *user) projectSigning(file string, filesLeft *int) (config gitfile.Config) {
	if *filesLeft--; *filesLeft < 0 {
		return nil
	}
	for _, s := range readConfig(file) {
		if isAboutSigning(s) {
			config = append(config, s)
		} else if u.includes(s, file) && u.isInRepository(u.includedFile(s, file)) {
			config = append(config, u.projectSigning(u.includedFile(s, file), filesLeft)...)
		}
	}
	return config
}

func (u *user) isInRepository(file string) bool {
	at, err := u.locate(file)
	return err == nil && slices.ContainsFunc([]string{u.repo.top, u.repo.commonDir}, func(dir string) bool {
		root, err := u.locate(dir)
		return err == nil && project.Contains(root.real, at.real)
	})
}

// stopSigning turns signing off for a user who signs, since the sandbox has no key.
func (c *carrier) stopSigning(plan *rootfs.Plan) {
	signing := c.user.signing()
	if isTrue(signing.Get("commit.gpgsign")) {
		c.report.AboutCommits = append(c.report.AboutCommits,
			"you sign your commits, but those made in the sandbox are unsigned, as your key stays outside")
	}
	asksToSign := func(s gitfile.Setting) bool { return isTrue(s.Value) || s.Value == "if-asked" }
	if !slices.ContainsFunc(signing, asksToSign) {
		return
	}
	// Only the environment outranks a repository's own file. Every version of git
	// reads this variable, and GIT_CONFIG_COUNT stays free for the workload.
	const name = "GIT_CONFIG_PARAMETERS"
	var pairs []string
	for _, key := range signingKeys {
		pairs = append(pairs, "'"+key+"=false'")
	}
	if given := environ.Get(plan.Env, name); given != "" {
		pairs = append(pairs, given)
	}
	plan.Env = append(plan.Env, name+"="+strings.Join(pairs, " "))
}
