package supervisor

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

type hidingPart struct {
	*judge.Later
	mu   sync.Mutex
	read map[string]bool // by the path in the workspace
}

// refuseCredentialsFolder is for the workspace, in which files are known by the names below its top.
func (s *Sandbox) refuseCredentialsFolder() error {
	place, found := project.CredentialsAround(s.project(), s.getenv("HOME"))
	if !found {
		return nil
	}
	return errclass.Denied("%s cannot be the workspace, as %s is where credentials are kept; "+
		"run from a project folder, or pass --workspace none and share single files with --ro", s.project(), place)
}

// hiddenByPattern reports whether workspace.hide covers a file of the host, by whichever name it is shared.
func (s *Sandbox) hiddenByPattern(source string) (rule string, hidden bool) {
	rel, inside := subpath.Rel(source, s.project())
	hider, err := hide.New(s.policy.Workspace.Hide, s.policy.Workspace.Show)
	if !inside || s.project() == "" || err != nil {
		return "", false
	}
	return hider.By(rel, false)
}

// planJudge comes after the shares are known. Most runs never ask the supervisor's own judge, so it is opened late.
func (s *Sandbox) planJudge() {
	rules := &s.spec.Hiding
	rules.Workspace, rules.Hide, rules.Show = s.project(), s.policy.Workspace.Hide, s.policy.Workspace.Show
	intended := wall.Spec{Hiding: *rules, Shares: slices.Clone(s.spec.Shares)}
	intended.Hiding.Show = s.config.Policy.Workspace.Show
	s.hiding.Later, s.hiding.read = judge.OpenLater(func() (*judge.Judge, error) { return overlay.OpenJudge(&intended) }), map[string]bool{}
	s.onClose(func() error { s.reportUnseenEdits(); s.hiding.Close(); return nil })
}

// noteRead remembers a read of a file with the name of a credential. Git reads them all, to no effect.
func (s *Sandbox) noteRead(o *wall.Observation) {
	const most = 1000
	rel, inside := strings.CutPrefix(o.Path, s.project()+"/")
	if o.Action != wall.Read || o.Errno != 0 || !inside || s.project() == "" || hide.ByName(rel) != hide.Secret ||
		path.Base(o.Exe) == "git" {
		return
	}
	s.hiding.mu.Lock()
	defer s.hiding.mu.Unlock()
	if len(s.hiding.read) < most {
		s.hiding.read[rel] = true
	}
}

// reportUnseenEdits explains why an edit of the user's had no effect.
func (s *Sandbox) reportUnseenEdits() {
	s.hiding.mu.Lock()
	defer s.hiding.mu.Unlock()
	unseen := slices.DeleteFunc(slices.Sorted(maps.Keys(s.hiding.read)), func(rel string) bool {
		return s.hiding.At(s.project()+"/"+rel).Treatment != judge.Replaced
	})
	if len(unseen) > 0 {
		s.notice(plain.Line(fmt.Sprintf("the run read %.200s as committed, since your edit could be a secret; to pass it, "+
			"commit it or use workspace.show",
			strings.Join(unseen, ", "))))
	}
}

func (s *Sandbox) hidesInWorkspace(file string) bool {
	return subpath.Within(file, s.project()) && s.hiding.At(file).Treatment == judge.Hidden
}

// planHiding comes after the secrets are known.
func (s *Sandbox) planHiding() error {
	rules := &s.spec.Hiding
	rules.MadeUp = map[string][]byte{}
	// An agent's own folder may be shared over the login that was made up for it.
	for name, text := range s.policy.Filesystem.Files {
		inHome, ok := strings.CutPrefix(name, "~/")
		for _, share := range s.spec.Judged() {
			rel, covered := subpath.Rel(path.Join(s.spec.Root.Home, inHome), share.Target)
			if filled := s.withPlaceholders(text); ok && covered && rel != "" && filled != text {
				rules.MadeUp[share.Source+"/"+rel] = []byte(filled)
			}
		}
	}
	if kinds.OwnKernel(s.policy.Isolation) || len(s.spec.Judged()) == 0 {
		return nil
	}
	return s.coverShares()
}
