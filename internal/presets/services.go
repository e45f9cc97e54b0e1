package presets

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// modelAPI is a service that is reached with a key in a variable.
type modelAPI struct {
	api     policy.API
	address string
	// baseVariable may name another address.
	baseVariable string
	keys         []string
}

func anthropic(b *builder) error {
	return b.modelAPI(modelAPI{policy.Anthropic, "https://api.anthropic.com", "ANTHROPIC_BASE_URL", []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"}})
}

func openai(b *builder) error {
	return b.modelAPI(modelAPI{policy.OpenAI, "https://api.openai.com", "OPENAI_BASE_URL", []string{"OPENAI_API_KEY"}})
}

func gemini(b *builder) error {
	return b.modelAPI(modelAPI{policy.Gemini, "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", []string{"GEMINI_API_KEY", "GOOGLE_API_KEY"}})
}

// modelEndpoint allows the service at its usual address, or at the one in its
// variable, taken from the policy's env or else from the caller's.
func (b *builder) modelEndpoint(service modelAPI) (endpoint, error) {
	base := cmp.Or(b.policy.Env[service.baseVariable], b.getenv(service.baseVariable))
	e, err := b.endpoint(cmp.Or(base, service.address))
	if err != nil {
		return e, fmt.Errorf("%s: %w", service.baseVariable, err)
	}
	if base == "" {
		e.rule.Private = false
	} else {
		delete(b.policy.Env, service.baseVariable)
		b.setenv(service.baseVariable, b.address(e))
	}
	// A second preset for the service finds the address already moved.
	e.rule.Private = e.rule.Private && b.policy.Network.Hosts[e.rule.Host] == ""
	e.rule.API = service.api
	b.allow(e.rule)
	return e, nil
}

// modelAPI allows a service, and binds those of its keys that the caller has.
func (b *builder) modelAPI(service modelAPI) error {
	e, err := b.modelEndpoint(service)
	for _, name := range service.keys {
		if err == nil && b.getenv(name) != "" {
			b.secret(name, e.bind("env:"+name))
		}
	}
	return err
}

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
