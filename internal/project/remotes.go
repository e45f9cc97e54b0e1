package project

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"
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
	config, _ := ReadFile(filepath.Join(git, "config"), 1<<20)
	inRemote := false
	for line := range strings.Lines(string(config)) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			inRemote = strings.HasPrefix(strings.ToLower(line), "[remote ")
			continue
		}
		key, value, _ := strings.Cut(line, "=")
		key = strings.ToLower(strings.TrimSpace(key))
		words := strings.Fields(value)
		if !inRemote || key != "url" && key != "pushurl" || len(words) == 0 {
			continue
		}
		if remote, ok := parseRemote(strings.Trim(words[0], `"`)); ok && !slices.Contains(remotes, remote) {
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
