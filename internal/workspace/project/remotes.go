package project

import (
	"cmp"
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
	// Upstream marks a repository that only the remote named "upstream" leads to.
	Upstream bool
	// Own marks where the user's work goes: the remote that remote.pushDefault
	// names, else "origin", else the first that is not "upstream".
	Own bool
}

// Remotes lists the remotes in the repository's own configuration file. It does
// not follow includes or insteadOf rules.
func Remotes(root string) (remotes []Remote) {
	_, git, err := GitDirs(root)
	if err != nil {
		return nil
	}
	data, _ := ReadFile(filepath.Join(git, "config"), 1<<20)
	config, _ := gitfile.ParseConfig(data) // a malformed one has no remotes
	own, pushesTo := ownRemote(config)
	for _, s := range config {
		remote, ok := parseRemote(s.Value)
		if !ok || s.Section != "remote" || s.Name != "url" && s.Name != "pushurl" {
			continue
		}
		// A remote that has a pushurl only fetches from its url.
		remote.Own = s.Subsection == own && s.Name == pushesTo
		remote.Upstream = s.Subsection == "upstream" && !remote.Own
		if i := slices.IndexFunc(remotes, func(old Remote) bool { return old.Host == remote.Host && old.Repo == remote.Repo }); i >= 0 {
			remotes[i].Own, remotes[i].Upstream = remotes[i].Own || remote.Own, remotes[i].Upstream && remote.Upstream
		} else {
			remotes = append(remotes, remote)
		}
	}
	return remotes
}

// ownRemote returns the name of the user's own remote, and the key that says where it pushes.
func ownRemote(config []gitfile.Setting) (name, key string) {
	var names []string
	for _, s := range config {
		if s.Section == "remote" && s.Name == "pushdefault" {
			name = s.Value
		} else if s.Section == "remote" && s.Name == "url" && s.Subsection != "upstream" {
			names = append(names, s.Subsection)
		}
	}
	if slices.Contains(names, "origin") {
		name = cmp.Or(name, "origin")
	}
	name = cmp.Or(name, cmp.Or(names...))
	if slices.ContainsFunc(config, func(s gitfile.Setting) bool {
		return s.Section == "remote" && s.Subsection == name && s.Name == "pushurl"
	}) {
		return name, "pushurl"
	}
	return name, "url"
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
	// The path becomes a pattern in a rule, so it must contain no wildcard.
	return Remote{Host: strings.ToLower(u.Hostname()), Repo: repo}, u.Host != "" && repo != "" && !strings.Contains(repo, "*")
}
