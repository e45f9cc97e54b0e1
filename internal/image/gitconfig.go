package image

import (
	"path"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

const systemGitconfig = "/etc/gitconfig"

// includeOwnGitconfig returns settings that include the system file of the
// image's git, if that is not /etc/gitconfig, as with conda's. Git no longer
// finds that file by itself once GIT_CONFIG_SYSTEM is set.
func includeOwnGitconfig(tree *unpack.Tree, env []string) string {
	image := Caller{Env: env}
	own := image.Getenv("GIT_CONFIG_SYSTEM")
	for dir := range strings.SplitSeq(image.Getenv("PATH"), ":") {
		if own == "" && path.IsAbs(dir) && tree.Has(dir+"/git") {
			own = path.Join(dir, "../etc/gitconfig")
		}
	}
	if !path.IsAbs(own) || !tree.Has(own) || tree.Same(own, systemGitconfig) {
		return ""
	}
	return string(gitfile.Config{{Section: "include", Name: "path", Value: own}}.Format())
}
