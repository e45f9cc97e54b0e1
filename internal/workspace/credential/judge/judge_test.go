package judge

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", "commit() { git add -A; git -c user.name=t -c user.email=t@example.com commit -qm x; }\n"+script)
	cmd.Dir, cmd.Env = dir, append(cmd.Environ(), "HOME="+dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null", sandboxtest.ForegroundGit)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
}

func open(t *testing.T, workspace string, more ...Root) *Judge {
	j, err := Open(hide.Rules{Workspace: workspace}, append(more, Root{Path: workspace})...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(j.Close)
	return j
}

func expect(t *testing.T, j *Judge, path string, treatment Treatment, content string) {
	t.Helper()
	if v := j.At(path); v.Treatment != treatment || strings.TrimSpace(string(v.Content)) != content {
		t.Errorf("%s gets treatment %d and %q, not %d and %q", path, v.Treatment, v.Content, treatment, content)
	}
}

func TestCommittedContentInEveryLayout(t *testing.T) {
	const origin = "git init -q $format origin; cd origin; echo old > .env; commit; cd ..\n"
	for name, script := range map[string]string{
		"loose":     origin + "mv origin work",
		"sha256":    "format=--object-format=sha256\n" + origin + "git -C origin gc -q; mv origin work",
		"worktree":  origin + "git -C origin worktree add -q ../work",
		"detached":  origin + "git -C origin worktree add -q --detach ../work",
		"borrowed":  origin + "git clone -q --shared origin work",
		"separate":  origin + "git clone -q --separate-git-dir=store origin work",
		"splitting": origin + "git -C origin update-index --split-index; mv origin work",
	} {
		t.Run(name, func(t *testing.T) {
			top := t.TempDir()
			shell(t, top, script+"\necho mine > work/.env; echo mine > work/.env.new; git -C work add .env .env.new")
			j := open(t, top+"/work", Root{Path: top})
			expect(t, j, top+"/work/.env", Replaced, "old")
			expect(t, j, top+"/work/.env.new", Hidden, "")
		})
	}
}

func TestARepositoryThatIsNotSharedCommitsNothing(t *testing.T) {
	top := t.TempDir()
	shell(t, top, "git init -q; mkdir sub; echo old > sub/.env; commit")
	expect(t, open(t, top+"/sub"), top+"/sub/.env", Hidden, "")
	expect(t, open(t, top), top+"/sub/.env", Harmless, "old")
}

func TestVerdictsFollowTheHost(t *testing.T) {
	top := t.TempDir()
	j := open(t, top)
	key := `printf -- '-----BEGIN PRIVATE KEY-----\n%064d\n-----END PRIVATE KEY-----' 0 > notes`
	for _, step := range []struct {
		script, path string
		treatment    Treatment
		content      string
	}{
		{"echo one > .env", ".env", Hidden, ""},
		{"git init -q; commit", ".env", Harmless, "one"},
		{"echo two > .env; git gc -q", ".env", Replaced, "one"},
		{"commit; git gc -q --prune=now", ".env", Harmless, "two"},
		{"printf 'two\r\n' > .env", ".env", Harmless, "two"},
		{"git rm -qf --cached .env; echo .env > .gitignore; commit", ".env", Hidden, ""},
		{"printf '%0118d' 0 > notes", "notes", Plain, ""},
		{key, "notes", Hidden, ""},
		{"printf '\\377\\376t\\0o\\0k\\0' > .npmrc", ".npmrc", Hidden, ""},
	} {
		shell(t, top, step.script)
		time.Sleep(60 * time.Millisecond) // so that the verdict is remembered
		expect(t, j, top+"/"+step.path, step.treatment, step.content)
		expect(t, j, top+"/"+step.path, step.treatment, step.content)
	}
}

func TestLinksMarkTheirTargets(t *testing.T) {
	top := t.TempDir()
	shell(t, top, `mkdir -p a/b cloud real; ln -s real via; ln -s ../../hop a/b/.env; ln -s via/local.sh hop; ln -s cloud .ssh; ln -s .. a/.up; ln -s rc.js .npmrc
		for f in real/local.sh real/other.sh cloud/work; do echo mine > $f; done; echo a=b > rc.js`)
	j := open(t, top)
	for path, treatment := range map[string]Treatment{"real/local.sh": Hidden, "a/b/.env": Hidden, "cloud/work": Hidden, "real/other.sh": Plain, ".npmrc": Plain} {
		expect(t, j, top+"/"+path, treatment, "")
	}
	expect(t, j, top+"/rc.js", Harmless, "a=b")
}
