//go:build integration

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

var (
	sessionSeed   = flag.Uint64("session.seed", 1, "the first seed of the tests of random sessions")
	sessionRounds = flag.Uint64("session.rounds", 1, "how many seeds they try for each isolation")
)

// filesView prints all files but git's own, with their modes and content.
const filesView = `find . -name .git -prune -o -printf '%y %m %p %l\n' | sort; find . -name .git -prune -o -type f -exec cksum {} + | sort`

// workday is a live run beside which a test applies, undoes and rewinds, and what it has seen.
type workday struct {
	*sandboxtest.Host
	run   *sandboxtest.Live
	view  string
	steps []string
	// applies has the project before each, and the checkpoint that it took. checkpoints has the sandbox at some.
	applies     []appliedState
	checkpoints map[int]string
}

type appliedState struct {
	project    string
	checkpoint int
}

func eachRandomSession(t *testing.T, setUp, view string, test func(*workday, *rand.Rand)) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Write(h.Home+"/.gitconfig", gitSettingsUser)
		for seed := *sessionSeed; seed < *sessionSeed+*sessionRounds; seed++ {
			h.Project = h.Mkdir(fmt.Sprintf("%s/%d/project", h.Home, seed))
			h.Cwd = h.Project
			h.HostSh("umask 022; " + setUp)
			s := &workday{Host: h, run: h.StartLive(fmt.Sprint("s", seed)), view: view}
			s.checkpoints = map[int]string{0: s.inside()}
			func() {
				defer func() { logOnFailure(h, append(s.steps, fmt.Sprint("seed ", seed))...) }()
				test(s, rand.New(rand.NewPCG(seed, 0)))
			}()
		}
	})
}

func (s *workday) inside() string { return s.run.Sh(s.view).OK().Stdout }

func (s *workday) do(args ...string) sandboxtest.Result {
	s.T.Helper()
	s.steps = append(s.steps, "glassroom "+strings.Join(args, " "))
	result := s.Glassroom(append([]string{args[0], s.run.Name}, args[1:]...)...)
	s.steps = append(s.steps, result.Stdout+result.Stderr)
	return result
}

func (s *workday) work(script string) {
	s.steps = append(s.steps, script)
	s.run.Sh("set +e\n" + script).OK()
}

func (s *workday) expect(what, got, want string) {
	if s.T.Helper(); got != want {
		s.T.Fatalf("%s has\n%s\nwant\n%s", what, got, want)
	}
}

func (s *workday) newestCheckpoint() int {
	var list []glassroom.Checkpoint
	s.Must(json.Unmarshal([]byte(s.Glassroom("checkpoints", s.run.Name, "--json").OK().Stdout), &list))
	return list[len(list)-1].Number
}

// steerAlone takes a random step of a user who changes nothing in the project. That must then equal the sandbox after each apply.
func (s *workday) steerAlone(r *rand.Rand) {
	before := s.inside()
	switch step := r.IntN(5); {
	case step < 2:
		project := s.HostSh(s.view)
		if strings.Contains(s.do("apply", "--risky").OK().Stdout, "reverses it") {
			s.applies = append(s.applies, appliedState{project, s.newestCheckpoint()})
		}
		s.expect("the project", s.HostSh(s.view), before)
		s.Glassroom("diff", s.run.Name).OK().Prints("")
		s.checkpoints[s.newestCheckpoint()] = before
	case step == 2 && len(s.applies) > 0:
		last := len(s.applies) - 1
		s.do("undo", "--last").OK()
		s.expect("the project", s.HostSh(s.view), s.applies[last].project)
		s.applies = s.applies[:last]
	case step == 3:
		s.do("diff", "--from", "0").OK()
		s.checkpoints[s.newestCheckpoint()] = before
	default:
		number := r.IntN(len(s.checkpoints) + 1)
		if want, known := s.checkpoints[number]; known && (len(s.applies) == 0 || s.applies[len(s.applies)-1].checkpoint <= number) {
			s.do("rewind", fmt.Sprint(number)).OK()
			before = want
		}
	}
	s.expect("the sandbox", s.inside(), before)
}

// endAlone has the run end, and applies the rest. Undoing all must give the project of the start.
func (s *workday) endAlone(start string) {
	last := s.inside()
	s.run.End().OK()
	for range 2 {
		s.do("diff", "--stat")
		s.do("apply", "--risky").OK()
		s.expect("the project", s.HostSh(s.view), last)
		s.do("undo")
		s.expect("the project", s.HostSh(s.view), start)
	}
}

func randomFileWork(r *rand.Rand) string {
	forms := []string{
		"echo N > A", "echo N >> A", "echo N >> A", "true >> A", "rm -rf A", "rm -rf A; mkdir A", "rm -rf A; echo N > A", "mkdir -p A",
		"mkdir -p A; echo N > A/c", "mv -T A B", "rm -rf B; mv -T A B", "rm -rf A; ln -sT nowhere A", "chmod 700 A", "chmod 755 A",
	}
	path := func() string {
		names := make([]string, 1+r.IntN(3))
		for i := range names {
			names[i] = []string{"a", "a", "b", "c"}[r.IntN(4)]
		}
		return strings.Join(names, "/")
	}
	script := "exec 2>/dev/null"
	for range 1 + r.IntN(6) {
		script += "\n" + strings.NewReplacer("A", path(), "B", path(), "N", fmt.Sprint(r.IntN(1000))).Replace(forms[r.IntN(len(forms))])
	}
	return script + "\ntrue"
}

func TestRandomSessionOfFiles(t *testing.T) {
	const setUp = "mkdir -p a/a a/b b; for f in a/a/a a/a/b a/b/c a/c b/a c; do echo $f > $f; done"
	eachRandomSession(t, setUp, filesView, func(s *workday, r *rand.Rand) {
		start := s.HostSh(s.view)
		for range 16 {
			s.work(randomFileWork(r))
			s.steerAlone(r)
		}
		s.endAlone(start)
	})
}

func TestRandomSessionWithGit(t *testing.T) {
	eachRandomSession(t, "git init -qb main\n"+randomProject, filesView+"; "+gitView, func(s *workday, r *rand.Rand) {
		start := s.HostSh(s.view)
		for n := range 10 {
			s.work(randomWork(r, fmt.Sprint("run", n), anyWork))
			s.steerAlone(r)
		}
		s.endAlone(start)
	})
}

// Here the user works too. Whatever comes of that, no line that either has written and kept is lost.
func TestRandomSessionBesideAUser(t *testing.T) {
	eachRandomSession(t, "git init -qb main\n"+randomProject, gitView, func(s *workday, r *rand.Rand) {
		marks := func(text string) (found []string) {
			for word := range strings.FieldsSeq(text) {
				if word = strings.TrimLeft(word, "+-"); strings.HasSuffix(word, ".") && strings.Contains(word, "-") {
					found = append(found, word)
				}
			}
			return found
		}
		for n := range 6 {
			s.work(randomWork(r, fmt.Sprint("run", n), workOnMain))
			user := randomWork(r, fmt.Sprint("user", n), workOnMain)
			s.steps = append(s.steps, "(the user)\n"+user)
			s.HostSh("set +e\n" + user)
			ours, theirs, project := marks(s.HostSh(everything)), marks(s.run.Sh(everything).OK().Stdout), s.HostSh(gitView+"; "+filesView)
			applied := s.do("apply")
			kept := s.HostSh("git fsck --strict --no-dangling; "+everything) + s.Glassroom("diff", s.run.Name).OK().Stdout
			if strings.Contains(applied.Stdout, "reverses it") && r.IntN(3) == 0 {
				s.do("undo", "--last").OK()
				s.expect("the project", s.HostSh(gitView+"; "+filesView), project)
			}
			inside := s.run.Sh("git fsck --strict --no-dangling; " + everything).OK().Stdout
			for _, mark := range append(ours, theirs...) {
				if !strings.Contains(kept, mark) {
					s.T.Fatalf("the apply has lost %s", mark)
				}
			}
			for _, mark := range theirs {
				if strings.HasPrefix(mark, fmt.Sprint("run", n)) && !strings.Contains(inside, mark) {
					s.T.Fatalf("the sandbox has lost %s", mark)
				}
			}
		}
		s.run.End().OK()
	})
}
