//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const presetToken = "made-up-token-for-presets"

// presetHost is one kind of sandbox with a scratch home. Presets are the same on every kind.
func presetHost(t *testing.T, test func(*sandboxtest.Host)) {
	test(sandboxtest.New(t, sandboxtest.Kinds[0], presetAsRoot))
}

// gitHubData is all that the stand-in knows. OWNER is the one that was asked for.
const gitHubData = `{
	"viewer": {"login": "me"}, "__type": {"fields": [], "enumValues": []},
	"repository": {
		"id": "R_OWNER", "name": "site", "owner": {"login": "OWNER"}, "hasIssuesEnabled": true, "viewerPermission": "WRITE",
		"defaultBranchRef": {"name": "main"}, "labels": {"nodes": [{"id": "L_1", "name": "bug"}]},
		"issueOrPullRequest": {"__typename": "Issue", "id": "I_OWNER", "number": 1, "title": "An issue", "state": "OPEN"},
		"pullRequest": {"id": "PR_OWNER", "number": 2, "title": "A change", "state": "OPEN"}, "pullRequests": {"nodes": []},
		"issues": {"totalCount": 2, "nodes": [{"number": 1, "title": "page PAGE"}], "pageInfo": {"hasNextPage": MORE, "endCursor": "next"}}
	},
	"createIssue": {"issue": {"id": "I_new", "url": "https://github.com/me/site/issues/3"}},
	"createPullRequest": {"pullRequest": {"id": "PR_new", "url": "https://github.com/me/site/pull/4"}},
	"addComment": {"commentEdge": {"node": {"url": "https://github.com/me/site/issues/1#issuecomment-5"}}}
}`

// gitHubStandIn answers whatever it is asked, so only the gateway can refuse.
type gitHubStandIn struct {
	mu      sync.Mutex
	changes []string
	object  []byte
}

func (g *gitHubStandIn) graphQL(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Query     string
		Variables struct {
			Owner, EndCursor string
			Input            struct{ RepositoryID, SubjectID, PullRequestID, IssueID string }
		}
	}
	_ = json.NewDecoder(r.Body).Decode(&request)
	doc, err := parser.ParseQuery(&ast.Source{Input: request.Query})
	if err != nil || !strings.HasSuffix(r.Header.Get("Authorization"), " "+presetToken) {
		http.Error(w, "no", http.StatusUnauthorized)
		return
	}
	var pick func(set ast.SelectionSet, from any) any
	pick = func(set ast.SelectionSet, from any) any {
		if list, ok := from.([]any); ok {
			for i := range list {
				list[i] = pick(set, list[i])
			}
		}
		object, ok := from.(map[string]any)
		if !ok {
			return from
		}
		picked := map[string]any{}
		for set = slices.Clone(set); len(set) > 0; set = set[1:] {
			switch s := set[0].(type) {
			case *ast.Field:
				if value, ok := object[s.Name]; ok {
					picked[s.Alias] = pick(s.SelectionSet, value)
				}
			case *ast.InlineFragment:
				set = append(set, s.SelectionSet...)
			case *ast.FragmentSpread:
				set = append(set, doc.Fragments.ForName(s.Name).SelectionSet...)
			}
		}
		return picked
	}
	v, op := request.Variables, doc.Operations[0]
	if op.Operation == ast.Mutation {
		g.mu.Lock()
		target := v.Input.RepositoryID + v.Input.SubjectID + v.Input.PullRequestID + v.Input.IssueID
		g.changes = append(g.changes, op.SelectionSet[0].(*ast.Field).Name+" "+target)
		g.mu.Unlock()
	}
	var data any
	fill := strings.NewReplacer("OWNER", strings.ToLower(v.Owner), "PAGE", v.EndCursor+"!", "MORE", fmt.Sprint(v.EndCursor == ""))
	_ = json.Unmarshal([]byte(fill.Replace(gitHubData)), &data)
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	_ = json.NewEncoder(w).Encode(map[string]any{"data": pick(op.SelectionSet, data)})
}

func (g *gitHubStandIn) serve(mux *http.ServeMux) {
	mux.HandleFunc("POST /graphql", g.graphQL)
	mux.HandleFunc("POST /api/graphql", g.graphQL)
	page := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if !r.URL.Query().Has("page") {
			w.Header().Set("Link", `<https://api.github.com/repositories/77/labels?per_page=100&page=2>; rel="next"`)
		}
		fmt.Fprintf(w, `[{"name": "label%s"}]`, r.URL.Query().Get("page"))
	}
	mux.HandleFunc("api.github.com/repos/Me/site/labels", page)
	mux.HandleFunc("api.github.com/repositories/", page)
	mux.HandleFunc("POST github.com/{owner}/site.git/info/lfs/objects/batch", func(w http.ResponseWriter, r *http.Request) {
		var batch struct {
			Operation string
			Objects   []struct {
				OID  string
				Size int
			}
		}
		_ = json.NewDecoder(r.Body).Decode(&batch)
		place := r.PathValue("owner") + "/" + batch.Objects[0].OID
		actions := `"download": {"href": "https://github-cloud.githubusercontent.com/alambic/media/` + place + `?X-Amz-Credential=a%2Fb&repo_id=77"}`
		if batch.Operation == "upload" {
			actions = `"upload": {"href": "https://github-cloud.s3.amazonaws.com/alambic/media/` + place + `?repo_id=77"},
				"verify": {"href": "https://lfs.github.com/` + place + `/verify"}`
		}
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		fmt.Fprintf(w, `{"objects": [{"oid": %q, "size": %d, "authenticated": true, "actions": {%s}}]}`,
			batch.Objects[0].OID, batch.Objects[0].Size, actions)
	})
	mux.HandleFunc("/alambic/media/", func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		defer g.mu.Unlock()
		if r.Method == http.MethodPut {
			g.object, _ = io.ReadAll(r.Body)
			g.changes = append(g.changes, "upload "+strings.Split(r.URL.Path, "/")[3])
		} else {
			_, _ = w.Write(g.object)
		}
	})
}

func (g *gitHubStandIn) changed(t *testing.T, want ...string) {
	t.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Equal(g.changes, want) {
		t.Errorf("GitHub was changed by %q, want %q", g.changes, want)
	}
	g.changes = nil
}

func TestPresetGitHub(t *testing.T) {
	lab := enterNetworkLab(t)
	if lab == nil {
		return
	}
	var github gitHubStandIn
	github.serve(lab.mux)
	project := func(h *networkHost, host string) {
		h.HostSh(`git init -q -b main && git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m first &&
			git remote add upstream https://` + host + `/public/site.git && git remote add origin git@` + host + `:Me/site.git &&
			git config remote.origin.gh-resolved base`)
	}

	lab.run(t, "gh on the user's own repository", presetHost, func(h *networkHost) {
		project(h, "github.com")
		h.Write(h.Home+"/.config/gh/hosts.yml", "github.com:\n  user: me\n  oauth_token: "+presetToken+"\n  users: {me: {oauth_token: "+presetToken+"}}\n")
		h.Write(h.Home+"/.config/gh/config.yml", "version: 1\ntelemetry: disabled\n")
		h.Sh(`set -e; env
			gh pr create --head topic -t title -b body -l bug
			gh issue create -t title -b body -l bug
			gh issue comment 1 -b text; gh pr comment 2 -b text
			gh issue view 1; gh pr view 2; gh pr list; gh issue close 1; gh issue list
			gh api --paginate 'repos/{owner}/{repo}/labels'
			gh issue view 1 -R public/site`, "--use", "github").
			OK().Says("/pull/4", "/issues/3", "issuecomment-5", "An issue", "A change", "page !", "page next!", "label2").Omits(presetToken)
		github.changed(h.T, "createPullRequest R_me", "updatePullRequest PR_new", "createIssue R_me",
			"addComment I_me", "addComment PR_me", "closeIssue I_me")
		for _, e := range h.Events() {
			byGh := e.Kind == audit.HTTPRequest || e.Kind == audit.DNSQuery || strings.Contains(e.Target, "/gh/")
			if e.Verdict == audit.Blocked && byGh {
				h.T.Errorf("blocked: %+v", e)
			}
		}
	})
	lab.run(t, "gh anywhere else", presetHost, func(h *networkHost) {
		project(h, "github.com")
		h.Env = append(h.Env, "GH_TOKEN="+presetToken)
		h.Sh(`no() { if "$@" 2>&1; then echo "PASSED: $*"; fi; }
			no gh issue create -R public/site -t title -b body
			no gh issue comment 1 -R public/site -b text
			no gh issue list -R me/secret
			no gh api repos/public/site/issues -f title=x
			no gh api repositories/78/labels
			no gh api graphql -f query='{repository(owner: "Me", name: "site") {owner {repositories(first: 9) {nodes {name}}}}}'`, "--use", "github").
			OK().Omits("PASSED").Says("mutation.createIssue is not allowed with these arguments", "mutation.addComment is not allowed",
			"query.repository is not allowed", "query.repository.owner.repositories is not allowed")
		github.changed(h.T)
		h.Glassroom("why").OK().Says("Add the field to network.allow[")
	})
	lab.run(t, "gh on ghe.com", presetHost, func(h *networkHost) {
		project(h, "acme.ghe.com")
		h.Env = append(h.Env, "GH_TOKEN="+presetToken, "GH_HOST=acme.ghe.com")
		h.Sh(`gh issue create -t title -b body`, "--use", "github").OK()
		h.Recorded(audit.HTTPRequest, audit.Allowed, "https://api.acme.ghe.com/graphql")
		github.changed(h.T, "createIssue R_me")
	})
	lab.run(t, "Git LFS", presetHost, func(h *networkHost) {
		project(h, "github.com")
		h.Env = append(h.Env, "GH_TOKEN="+presetToken)
		h.Sh(`set -e; git lfs install --skip-repo; git config --global lfs.locksverify false; git config --global lfs.transfer.maxretries 1
			git lfs track big; echo contents >big; git add .; git -c user.name=a -c user.email=a@a.test commit -qm big
			oid=$(sha256sum <big | cut -c-64)
			git lfs push --object-id origin $oid
			if git lfs push --object-id upstream $oid; then exit 9; fi
			rm -r big .git/lfs/objects; git lfs pull upstream; cat big`, "--use", "github").OK().Says("contents")
		h.Recorded(audit.HTTPRequest, audit.Allowed, "/verify")
		github.changed(h.T, "upload Me")
	})
}
