package proxy

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// linkSources returns the hosts whose replies some rule takes links from.
func linkSources(p *policy.Policy) map[string]bool {
	sources := map[string]bool{}
	for _, host := range p.Network.Allow {
		for _, rule := range host.Requests {
			if source, err := policy.ParseHostRule(rule.LinkedFrom); err == nil {
				sources[source.Host] = true
			}
		}
	}
	return sources
}

// linkKey spells a URL so that clients' ways of escaping it do not count.
func linkKey(u *url.URL) string {
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	query := u.RawQuery
	if values, err := url.ParseQuery(query); err == nil {
		query = values.Encode()
	}
	return u.Scheme + "://" + strings.ToLower(u.Hostname()) + ":" + port + (&url.URL{Path: cmp.Or(u.Path, "/")}).EscapedPath() + "?" + query
}

func (x *exchange) linkedFrom(host string) bool {
	method := x.in.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	return x.learned.has(host, method, linkKey(x.out.URL))
}

// learnLink keeps the method too: a POST to the next page of a list would add to the list.
func (x *exchange) learnLink(method, address string) {
	if u, err := x.out.URL.Parse(address); err == nil && address != "" {
		x.learned.add(x.route.Host, method, linkKey(u))
	}
}

var linkTarget = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?:^|,)\s*<([^>]*)>`) })

func (x *exchange) learnHeaderLinks(resp *http.Response) {
	if !x.linkSources[x.route.Host] {
		return
	}
	if resp.StatusCode/100 == 3 {
		x.learnLink(http.MethodGet, resp.Header.Get("Location"))
	}
	for _, match := range linkTarget().FindAllStringSubmatch(strings.Join(resp.Header["Link"], ","), 16) {
		x.learnLink(http.MethodGet, match[1])
	}
}

// expectLFSLinks prepares to learn where a Git LFS server keeps its objects.
// A place to upload counts only for a repository that may be pushed to.
func (x *exchange) expectLFSLinks() {
	repo, isBatch := strings.CutSuffix(x.path, "/info/lfs/objects/batch")
	if !isBatch || x.in.Method != http.MethodPost || !x.linkSources[x.route.Host] {
		return
	}
	pushes := x.route.Request(policy.Request{Method: http.MethodPost, Path: repo + "/git-receive-pack"}).Verdict != policy.Deny
	x.learn = func(reply []byte) {
		var batch struct {
			Objects []struct {
				Actions struct{ Download, Upload, Verify struct{ Href string } }
			}
		}
		_ = json.Unmarshal(reply, &batch) // a reply that cannot be read names no links
		for _, object := range batch.Objects {
			x.learnLink(http.MethodGet, object.Actions.Download.Href)
			if pushes {
				x.learnLink(http.MethodPut, object.Actions.Upload.Href)
				x.learnLink(http.MethodPost, object.Actions.Verify.Href)
			}
		}
	}
}
