package workspace

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// helpers defines repo, which makes the least that passes for a git folder, and
// put, which adds a line to a file.
const helpers = `repo() { mkdir -p $1/objects $1/refs; echo 'ref: refs/heads/main' > $1/HEAD; : > $1/config; }
put() { mkdir -p "$(dirname "$1")"; printf "${2:-x}\n" >> "$1"; }
`

func TestWhatWouldRunOnTheHostIsHeld(t *testing.T) {
	for name, c := range map[string]struct{ setUp, inside, held string }{
		"hook":            {"repo .git", "put .git/hooks/pre-commit", ".git/hooks/pre-commit"},
		"deleted hook":    {"repo .git; put .git/hooks/pre-push", "rm .git/hooks/pre-push", ".git/hooks/pre-push"},
		"hooks as a link": {"repo .git", "ln -s ../tools .git/hooks", ".git/hooks"},
		"settings":        {"repo .git", `put .git/config '[core]\nfsmonitor=x'`, ".git/config"},
		"other git files": {"repo .git", "put .git/commondir; put .git/info/attributes; put .git/objects/info/alternates; put .git/sequencer/todo",
			".git/commondir .git/info/attributes .git/objects/info/alternates .git/sequencer/todo"},
		"submodule":      {"repo .git; repo .git/modules/logs", "put .git/modules/logs/hooks/x", ".git/modules/logs/hooks/x"},
		"nested":         {"", "repo a/b/.git; put a/b/.git/hooks/x", "a/b/.git/hooks/x"},
		"bare":           {"", `repo bare; put bare/config '[core]\npager=x'`, "bare/HEAD bare/config"},
		"bare of old":    {"repo bare", "put bare/hooks/x", "bare/hooks/x"},
		"git file":       {"", "put sub/.git 'gitdir: ../x'", "sub/.git"},
		"repo deleted":   {"repo .git", "rm -r .git", ".git/HEAD .git/config .git/objects .git/refs"},
		"hooks path":     {`repo .git; put .git/config '[core]\nhooksPath=tools/h'`, "put tools/h/x", "tools/h/x"},
		"moved path":     {`repo .git; put .git/config '[core]\nhooksPath=tools/h'`, "ln -s elsewhere tools", "tools"},
		"linked hooks":   {"repo .git; ln -s ../tools .git/hooks", "put tools/pre-commit", "tools/pre-commit"},
		"linked hook":    {"repo .git; mkdir .git/hooks; ln -s ../../check.sh .git/hooks/pre-commit", "put check.sh", "check.sh"},
		"include":        {`repo .git; put .git/config '[include]\npath=../team'; put team '[filter "f"]\nclean=sh bin/f'`, "put team; put bin/f", "bin/f team"},
		"attributes":     {"", "put .gitattributes '* filter=x'; put d/.gitattributes '*.go diff=golang text'", ".gitattributes"},
		"tools":          {"", "put d/.envrc; put D/.VSCode/tasks.json; put .mcp.json; put x/y/glassroom.yaml", ".mcp.json D/.VSCode/tasks.json d/.envrc x/y/glassroom.yaml"},
		"existing":       {"put .claude/settings.json", "put .claude/settings.json", ".claude/settings.json"},
		"in packages":    {"", "put node_modules/p/.vscode/tasks.json; put node_modules/p/test.key", "node_modules/p/.vscode/tasks.json"},
		"linked tool":    {"mkdir sub; ln -s ../conf sub/.vscode; put sub/f", "put conf/tasks.json; put sub/f", "conf/tasks.json"},
		"link as folder": {"", "ln -s x .config", ".config"},
		"set-uid":        {"", "put tool; chmod 4755 tool", "tool"},
		"new secret":     {"", "put .env", ".env"},
	} {
		t.Run(name, func(t *testing.T) {
			f, direct := newFixture(t, helpers+c.setUp), newFixture(t, helpers+c.setUp)
			script := helpers + c.inside + "; put ordinary"
			direct.host(script)
			before := f.snapshot(true)
			w := f.run(script)
			f.expectPaths("held", f.apply(w, ApplyOptions{}).Held, c.held)
			f.expect("cat ordinary", "x")
			after := f.snapshot(true)
			for path := range strings.FieldsSeq(c.held) {
				if after[path] != before[path] {
					t.Errorf("%s was applied", path)
				}
			}
			f.expectState(w, store.Unapplied)
			f.apply(w, ApplyOptions{Risky: true})
			f.snapshot(false).Expect(t, "with --risky", direct.snapshot(false))
			f.expectState(w, store.Applied)
		})
	}
}

func TestFlaggedFilesAreApplied(t *testing.T) {
	f := newFixture(t, helpers+`put package.json '{"scripts":{"test":"a"}}'; cp package.json same.json`)
	w := f.run(helpers + `put .github/workflows/ci.yml; mkdir p; echo '{"version":"2"}' > p/package.json
		echo '{"scripts":{"test":"a","postinstall":"b"}}' > package.json
		ln -s /etc abs; ln -s . here; ln -s here/.. sly; ln -s p/../same.json fine`)
	result := f.apply(w, ApplyOptions{})
	f.expectPaths("flagged", result.Flagged, ".github/workflows/ci.yml abs package.json sly")
	if !strings.HasSuffix(result.Flagged[2].Why, ": postinstall") {
		t.Errorf("got %q", result.Flagged[2].Why)
	}
	f.expectState(w, store.Applied)
}

func TestSurveyAndDirectMode(t *testing.T) {
	f := newFixture(t, helpers+`repo .git; put .git/hooks/x; put .git/config '[core]\nhooksPath=tools/h'; put tools/h/x; repo sub/.git
		put .vscode/tasks.json; put a/b/.env; put secrets/k; put ../out/.env; ln -s ../out link; put node_modules/p/.vscode/x`)
	hiding, err := judge.Open(hide.Rules{Workspace: f.project, Hide: []string{"secrets/**"}}, judge.Root{Path: f.project})
	f.must(err)
	defer hiding.Close()
	guard := DirectGuard(f.project)
	survey, err := SurveyRoot(f.project, hiding, func(string) bool { return false }, &guard)
	f.must(err)
	const want = "[a/b/.env secrets] [.git/config .git/hooks .vscode sub/.git/config tools/h]"
	if got := fmt.Sprint(slices.Sorted(maps.Keys(survey.Withheld)), survey.Protected); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	for path, want := range map[string]bool{
		".git": true, ".git/config": true, ".git/hooks/new": true, ".git/commondir": true, "tools": true, "tools/h/y": true, "d/.claude": true,
		".git/index": false, ".git/refs/heads/config": false, "tools/other": false, "new/.git/config": false, "new/.git": false, "node_modules/q/.idea": false, "": false,
	} {
		if guard.Refuses(path) != want {
			t.Errorf("Refuses(%q) is not %v", path, want)
		}
	}

	start := f.start().meta.Started
	f.host(helpers + `put d/.envrc; put plain; repo fresh/.git; put fresh/.git/hooks/x.sample; put sub/.git/config '[core]\npager=x'; put sub/.git/hooks/y`)
	notices, err := DirectReport(f.project, start)
	f.must(err)
	f.expectPaths("written", notices, "d/.envrc sub/.git/config sub/.git/hooks/y")
	notices, err = DirectReport(f.project, time.Now())
	f.must(err)
	f.expectPaths("written later", notices, "")
}

func TestRootsNeedAFolderThatPointsBack(t *testing.T) {
	const worktree = `repo ../main/.git; w=../main/.git/worktrees/w; put $w/commondir ../..; put .git "gitdir: $w"; `
	for name, c := range map[string]struct{ setUp, extra string }{
		"worktree":           {worktree + `put $w/gitdir "$PWD/.git"`, "main/.git"},
		"submodule":          {`repo ../mod; put ../mod/config '[core]\nworktree=../project'; put .git 'gitdir: ../mod'`, "mod"},
		"another's worktree": {worktree + `put ../else/.git; put $w/gitdir "$PWD/../else/.git"`, "warning"},
		"any repository":     {`repo ../main/.git; put .git 'gitdir: ../main/.git'`, "warning"},
		"linked repository":  {`repo ../main/.git; ln -s ../main/.git .git`, "warning"},
		"any folder":         {`put .git 'gitdir: ..'`, "warning"},
		"dangling":           {`put .git 'gitdir: ../none'`, "warning"},
		"forged inside":      {`repo ../main/.git; put g/commondir ../../main/.git; put g/gitdir "$PWD/.git"; put .git 'gitdir: g'`, ""},
		"forged next door":   {`repo ../main/.git; put ../g/commondir ../main/.git; put ../g/gitdir "$PWD/.git"; put .git 'gitdir: ../g'`, "warning"},
		"FIFO":               {`mkdir ../g; mkfifo ../g/config ../g/config.worktree; put .git 'gitdir: ../g'`, "warning"},
	} {
		f := newFixture(t, helpers+c.setUp+"; ln -s project ../door")
		roots, warning, err := Roots(f.dir + "/door")
		f.must(err)
		got := strings.TrimPrefix(strings.Join(roots[1:], " "), f.dir+"/")
		if warning != "" {
			got += "warning"
		}
		if roots[0] != f.project || got != c.extra {
			t.Errorf("%s: %q, %q", name, roots, warning)
		}
	}
}
