package gitsettings

import (
	"fmt"
	"os"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// commitHooks can change a commit, or refuse it.
var commitHooks = []string{"pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg"}

// checkHooks carries the folders of hooks that the sandbox has. None is copied:
// hooks are programs, which may contain credentials and call anything on the host.
func (c *carrier) checkHooks() {
	c.keepFolder("init.templatedir")
	dir := c.keepFolder("core.hookspath")
	if dir != "" && slices.ContainsFunc(commitHooks, func(hook string) bool { return isProgram(dir + "/" + hook) }) {
		c.report.AboutCommits = append(c.report.AboutCommits,
			fmt.Sprintf("your git hooks in %s did not run in the sandbox; share that folder with --ro to have them run", dir))
	}
}

// keepFolder carries a setting that names a folder, or returns the folder that the sandbox lacks.
func (c *carrier) keepFolder(key string) (missing string) {
	s, isSet := c.user.last(key)
	if !isSet {
		return ""
	}
	dir := c.user.expandHome(s.Value)
	if dir != os.DevNull && !c.isInWorkingTree(dir) {
		at, err := c.user.locate(dir)
		if err != nil {
			return ""
		}
		if c.sandbox.hostPath(dir) != at.real {
			return dir
		}
	}
	c.config = append(c.config, gitfile.Setting{Section: s.Section, Name: s.Name, Value: dir})
	return ""
}
