package policy

import (
	"net/url"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/glob"
)

const (
	gitFetch = "git-upload-pack"
	gitPush  = "git-receive-pack"
)

// Push decides on the refs of one git push.
type Push struct {
	// Repo is the repository's path, without ".git".
	Repo  string
	rules []*hostRule
}

// Ref decides whether a ref may be updated or, with deleting set, deleted.
func (p *Push) Ref(ref string, deleting bool) Decision {
	if len(p.rules) == 0 || !validRef(ref) {
		return deny(DefaultRule, "not a valid ref")
	}
	d := deny(p.rules[0].path+".git.push", "the ref "+ref+" is not in git.push")
	for _, rule := range p.rules {
		for i, pattern := range rule.Git.Push {
			switch {
			case !glob.Text(pattern, ref):
			case deleting && !rule.Git.Delete:
				d = deny(rule.path+".git.delete", "deleting the ref "+ref+" needs git.delete")
			default:
				return allow(indexed(rule.path+".git.push", i))
			}
		}
	}
	return d
}

func validRef(ref string) bool {
	return strings.HasPrefix(ref, "refs/") && len(ref) <= 1024 && !strings.Contains(ref, "..") && !strings.Contains(ref, "//") &&
		!strings.ContainsFunc(ref, func(r rune) bool { return r <= ' ' || strings.ContainsRune("\x7f~^:?*[\\", r) })
}

// decideGit settles a request that could be git's, on a host with git rules.
// No request rule can open such a request, so none can lift a git rule.
func (c Connection) decideGit(d *RequestDecision, req Request, path urlPath, query url.Values) (isGit bool) {
	first := slices.IndexFunc(c.group, func(rule *hostRule) bool { return rule.Git != nil })
	if first < 0 {
		return false
	}
	rulePath := c.group[first].path + ".git"
	tail := "/" + strings.Join(path.loose, "/")
	if !strings.HasSuffix(tail, "/info/refs") && !strings.HasSuffix(tail, "/"+gitFetch) && !strings.HasSuffix(tail, "/"+gitPush) {
		return false
	}
	repo, service := gitEndpoint(req, query)
	if service == "" {
		d.Decision = deny(rulePath, "not a request of git's smart HTTP protocol")
		return true
	}
	d.Decision = deny(rulePath+".repos", "the repository "+repo+" is not in git.repos")
	push := &Push{Repo: repo}
	for _, rule := range c.group {
		if rule.Git == nil ||
			!slices.ContainsFunc(rule.Git.Repos, func(pattern string) bool { return glob.Path(repoName(pattern), repo) }) {
			continue
		}
		if service == gitFetch {
			d.Decision = allow(rule.path + ".git")
			return true
		}
		d.Decision = deny(rule.path+".git.push", "pushing to "+repo+" is not allowed")
		if len(rule.Git.Push) > 0 {
			push.rules = append(push.rules, rule)
		}
	}
	if len(push.rules) > 0 {
		d.Decision = allow(push.rules[0].path + ".git")
		if req.Method == "POST" {
			d.Push = push
		}
	}
	return true
}

// gitEndpoint reads a request spelt exactly as git spells it. The service is
// empty for any other.
func gitEndpoint(req Request, query url.Values) (repo, service string) {
	var ok bool
	for _, service = range []string{gitFetch, gitPush} {
		if repo, ok = strings.CutSuffix(req.Path, "/info/refs"); ok {
			ok = req.Method == "GET" && len(query) == 1 && req.Query == "service="+service
		} else if repo, ok = strings.CutSuffix(req.Path, "/"+service); ok {
			ok = req.Method == "POST" && req.Query == ""
		}
		if ok {
			break
		}
	}
	// Some hosts have spaces in project names; no other escape is honest.
	repo = strings.ReplaceAll(repo, "%20", " ")
	if !ok || strings.ContainsAny(repo, `%;\`) || strings.Contains(repo+"/", "//") || strings.Contains(repo+"/", "/./") {
		return "", ""
	}
	return repoName(repo), service
}

func repoName(path string) string { return strings.TrimSuffix(strings.Trim(path, "/"), ".git") }
