package project

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// Remote is a repository on another host.
type Remote struct {
	Host string
	// Repo is a path such as acme/site, without ".git".
	Repo string
}

// Remotes lists the remotes in the repository's own configuration file. It does
// not follow includes or insteadOf rules.
func Remotes(root string) (remotes []Remote) {
	git, err := gitDir(root)
	if err != nil {
		return nil
	}
	if common, err := ReadFile(filepath.Join(git, "commondir"), 4096); err == nil {
		git = from(git, string(common))
	}
	data, _ := ReadFile(filepath.Join(git, "config"), 1<<20)
	config, _ := gitfile.ParseConfig(data) // a malformed one has no remotes
	for _, s := range config {
		if s.Section != "remote" || s.Name != "url" && s.Name != "pushurl" {
			continue
		}
		if remote, ok := parseRemote(s.Value); ok && !slices.Contains(remotes, remote) {
			remotes = append(remotes, remote)
		}
	}
	return remotes
}

func parseRemote(address string) (Remote, bool) {
	if !strings.Contains(address, "://") {
		host, path, ok := strings.Cut(address, ":")
		if !ok || strings.Contains(host, "/") {
			return Remote{}, false
		}
		address = "ssh://" + host + "/" + path
	}
	u, err := url.Parse(address)
	if err != nil {
		return Remote{}, false
	}
	repo := strings.TrimSuffix(strings.Trim(u.Path, "/"), ".git")
	// The path becomes a pattern in a rule, so it must hold no wildcard.
	return Remote{strings.ToLower(u.Hostname()), repo}, u.Host != "" && repo != "" && !strings.Contains(repo, "*")
}
