package gitsettings

import (
	"path/filepath"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// noBackgroundWork keeps git from starting maintenance that the end of the run would cut
// short. Its lock would stay in the repository, and stop all later maintenance without a word.
var noBackgroundWork = gitfile.Config{
	{Section: "maintenance", Name: "auto", Value: "false"},
	{Section: "gc", Name: "autoDetach", Value: "false"}, // for a project that turns it on again, and for git before 2.29
}

// redirectSystemFile makes every git of an image read /etc/gitconfig, which
// conda's and others outside /usr would not. It returns an include of the file
// that the git on PATH would have read instead, if there is one.
func (s *sandbox) redirectSystemFile(plan *rootfs.Plan) gitfile.Config {
	const name = "GIT_CONFIG_SYSTEM"
	if _, isSet := environ.Lookup(plan.Env, name); isSet {
		return nil
	}
	plan.Env = append(plan.Env, name+"="+systemFile)
	for _, dir := range s.search {
		if !filepath.IsAbs(dir) || !s.hasProgram(dir+"/git") {
			continue
		}
		own := filepath.Join(dir, "../etc/gitconfig")
		if file := s.hostPath(own); isFile(file) && file != s.hostPath(systemFile) {
			return gitfile.Config{include(own)}
		}
		break
	}
	return nil
}

func include(file string) gitfile.Setting {
	return gitfile.Setting{Section: "include", Name: "path", Value: file}
}
