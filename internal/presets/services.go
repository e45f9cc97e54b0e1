package presets

import (
	"errors"
	"fmt"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func github(b *builder) error {
	host, apiHost, apiRoot := "github.com", "api.github.com", ""
	// GH_HOST names a GitHub Enterprise server.
	enterprise := b.getenv("GH_HOST") != "" && b.getenv("GH_HOST") != host
	variables := []string{"GH_TOKEN", "GITHUB_TOKEN"}
	if enterprise {
		host, apiHost, apiRoot = b.getenv("GH_HOST"), b.getenv("GH_HOST"), "/api/v3"
		variables = []string{"GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"}
		b.setenv("GH_HOST", host)
	}
	if b.Project == "" {
		return errors.New("it reaches the project's remotes, and there is no project here")
	}
	git := &policy.GitRule{}
	var requests []policy.RequestRule
	for _, remote := range project.Remotes(b.Project) {
		if remote.Host == host {
			git.Repos = append(git.Repos, remote.Repo)
			requests = append(requests, githubRequests(apiRoot+"/repos/"+remote.Repo)...)
		}
	}
	if len(git.Repos) == 0 {
		return fmt.Errorf("%s has no git remote on %s; add one, or write a git rule under network.allow", b.Project, host)
	}
	// Pushes add up, so a git rule of the user's own is left to say which pass.
	if !slices.ContainsFunc(b.ownRules(host), func(rule policy.HostRule) bool { return rule.Git != nil }) {
		git.Push = []string{"refs/heads/*"}
	}
	b.allow(policy.HostRule{Host: host, Private: enterprise, Git: git})
	b.allow(policy.HostRule{Host: apiHost, Private: enterprise, Requests: requests})
	for _, name := range variables {
		if b.getenv(name) != "" {
			b.secret(name, policy.Secret{From: "env:" + name, Hosts: slices.Compact([]string{host, apiHost})})
		}
	}
	return nil
}

// githubRequests leaves out every call that could move a ref, merge, or change
// the repository's settings.
func githubRequests(repo string) []policy.RequestRule {
	rules := []policy.RequestRule{{Method: []string{"GET", "HEAD"}, Path: repo + "/**"}}
	for _, path := range []string{"/issues", "/issues/*/comments", "/pulls", "/pulls/*/comments"} {
		rules = append(rules, policy.RequestRule{Method: []string{"POST"}, Path: repo + path})
	}
	for _, path := range []string{"/issues/*", "/pulls/*"} {
		rules = append(rules, policy.RequestRule{Method: []string{"PATCH"}, Path: repo + path})
	}
	return rules
}
