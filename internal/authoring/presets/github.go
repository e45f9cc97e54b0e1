package presets

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

//go:embed github.graphql
var githubOperations string

const githubCom = "github.com"

// githubSite is where one GitHub keeps its services.
type githubSite struct {
	host, apiHost string
	rest, graphQL string
	// objects are the hosts that Git LFS is sent on to.
	objects []string
	// private is set for an Enterprise Server.
	private bool
	tokens  []string
}

// githubAt follows gh's own rules for GH_HOST.
func githubAt(host string) githubSite {
	site := githubSite{host: host, apiHost: "api." + host, graphQL: "/graphql", tokens: []string{"GH_TOKEN", "GITHUB_TOKEN"}}
	switch {
	case host == githubCom:
		site.objects = []string{"github-cloud.githubusercontent.com", "github-cloud.s3.amazonaws.com", "lfs.github.com"}
	case strings.HasSuffix(host, ".ghe.com"):
		site.objects = []string{host, "*." + host}
	default:
		site.apiHost, site.rest, site.graphQL, site.private = host, "/api/v3", "/api/graphql", true
		site.objects = []string{host, "media." + host}
		site.tokens = []string{"GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"}
	}
	return site
}

func github(b *builder) error {
	host, err := hostname.Canonical(cmp.Or(b.getenv("GH_HOST"), githubCom))
	if err != nil {
		return fmt.Errorf("GH_HOST: %w", err)
	}
	if b.Project == "" {
		return errors.New("it reaches the project's remotes, and there is no project here")
	}
	remotes := slices.DeleteFunc(project.Remotes(b.Project), func(remote project.Remote) bool {
		return remote.Host != host || strings.Count(remote.Repo, "/") != 1
	})
	if len(remotes) == 0 {
		return fmt.Errorf("%s has no git remote on %s; add one, set GH_HOST, or write a git rule under network.allow", b.Project, host)
	}
	site := githubAt(host)
	b.githubGit(site, remotes)
	b.githubAPI(site, remotes)
	b.githubToken(site)
	if host != githubCom {
		b.setenv("GH_HOST", host)
	}
	// Otherwise each call of gh is recorded as an attempt on the caller's login.
	b.setenv("GH_CONFIG_DIR", "/tmp/gh")
	b.setenv("GH_NO_UPDATE_NOTIFIER", "1")
	b.setenv("GH_TELEMETRY", "false")
	return nil
}

func (b *builder) githubGit(site githubSite, remotes []project.Remote) {
	// Pushes add up, so a git rule of the user's own is left to say which pass.
	userSaysPushes := slices.ContainsFunc(b.ownRules(site.host), func(rule policy.HostRule) bool { return rule.Git != nil })
	for _, remote := range remotes {
		git := &policy.GitRule{Repos: []string{remote.Repo}}
		if !userSaysPushes && !remote.Upstream {
			git.Push = []string{"refs/heads/*"}
		}
		lfs := "/" + remote.Repo + ".git/info/lfs"
		requests := slices.Concat(requestsTo("POST", lfs, "/objects/batch", "/locks/verify"), requestsTo("GET", lfs, "/locks"))
		b.allow(policy.HostRule{Host: site.host, Private: site.private, Git: git, Requests: requests})
	}
	// These hosts contain everyone's objects, and take uploads for any account.
	for _, host := range site.objects {
		b.sideHost(policy.HostRule{Host: host, Private: site.private, Requests: []policy.RequestRule{
			{Method: []string{"GET", "HEAD", "PUT", "POST"}, LinkedFrom: site.host},
		}})
	}
}

// githubAPI leaves out every call that could move a ref, merge, approve, or
// change a repository's settings.
func (b *builder) githubAPI(site githubSite, remotes []project.Remote) {
	// The next page of a list names the repository by its number.
	requests := []policy.RequestRule{{Method: []string{"GET", "HEAD"}, Path: site.rest + "/repositories/**", LinkedFrom: site.apiHost}}
	requests = append(requests, requestsTo("GET", site.rest, "/", "/meta")...)
	for _, remote := range remotes {
		repo := site.rest + "/repos/" + remote.Repo
		requests = append(requests, policy.RequestRule{Method: []string{"GET", "HEAD"}, Path: repo + "/**"})
		if remote.Own {
			requests = append(requests, requestsTo("POST", repo, "/issues", "/issues/*/comments", "/pulls", "/pulls/*/comments")...)
			requests = append(requests, requestsTo("PATCH", repo, "/issues/*", "/pulls/*")...)
		}
	}
	// A document applies beside any other rule, so it would close what the user has opened.
	if !slices.ContainsFunc(b.ownRules(site.apiHost), func(rule policy.HostRule) bool {
		return slices.ContainsFunc(rule.Requests, func(r policy.RequestRule) bool { return r.Path == site.graphQL && r.GraphQL == "" })
	}) {
		requests = append(requests, policy.RequestRule{Method: []string{"POST"}, Path: site.graphQL, GraphQL: githubDocument(remotes)})
	}
	b.allow(policy.HostRule{Host: site.apiHost, Private: site.private, Requests: requests})
}

// githubDocument also takes a repository by the name that GitHub gives it, as gh
// does once it has asked. A remote may have an old name, or one in another case.
func githubDocument(remotes []project.Remote) string {
	var text strings.Builder
	text.WriteString("query {\n")
	for i, remote := range remotes {
		owner, name, _ := strings.Cut(remote.Repo, "/")
		fields := "...Repository"
		if remote.Own {
			fields += " ...Own"
		}
		fmt.Fprintf(&text, "  repository(owner: %q, name: %q) { %s ", owner, name, fields)
		fmt.Fprintf(&text, "name @learn(as: \"name%d\") owner { login @learn(as: \"owner%[1]d\") } }\n", i)
		fmt.Fprintf(&text, "  repository(owner: $owner%d, name: $name%[1]d) { %s }\n", i, fields)
	}
	text.WriteString("}\n")
	for line := range strings.Lines(githubOperations) {
		if line[0] != '#' && line != "\n" {
			text.WriteString(line)
		}
	}
	return strings.TrimSpace(text.String())
}

// githubToken binds the caller's variables, or else the login that gh keeps.
func (b *builder) githubToken(site githubSite) {
	hosts := slices.Compact([]string{site.host, site.apiHost})
	for _, name := range site.tokens {
		if b.getenv(name) != "" {
			b.secret(name, policy.Secret{From: "env:" + name, Hosts: hosts})
		}
	}
	for _, secret := range b.policy.Secrets {
		if slices.Contains(secret.Hosts, site.host) || slices.Contains(secret.Hosts, site.apiHost) {
			return
		}
	}
	logins := b.read(cmp.Or(b.getenv("GH_CONFIG_DIR"), filepath.Join(b.configHome(), "gh")), "hosts.yml")
	if gh := b.tool("gh"); gh != "" && strings.Contains("\n"+logins, "\n"+site.host+":") {
		// A locked keyring leaves the run without a token, as it leaves gh.
		line := fmt.Sprintf("cd / && '%s' auth token --hostname %s || true", strings.ReplaceAll(gh, "'", `'\''`), site.host)
		b.secret(site.tokens[0], policy.Secret{From: "command:" + line, Hosts: hosts, Optional: true})
	}
}
