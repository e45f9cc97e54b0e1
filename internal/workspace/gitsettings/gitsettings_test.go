package gitsettings

import (
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

func TestOnlyListedKeysAreCarried(t *testing.T) {
	f := newFixture(t)
	for _, key := range []string{
		"credential.helper", "credential.https://a.test.username", "http.extraHeader", "http.proxy", "url.https://a.test/.insteadOf",
		"github.token", "sendemail.smtpPass", "user.signingKey", "gpg.program", "core.sshCommand", "core.askPass", "core.fsmonitor",
		"lfs.url", "lfs.https://a.test.access", "remote.origin.url", "safe.directory", "pull.other", "filter.x.key", "user.x.name",
	} {
		f.set(key, "there", "core.eol", "lf").carry().expect("core.eol=lf")
	}
}

func TestAnImagesGitKeepsItsOwnSystemFile(t *testing.T) {
	const ours = "[maintenance]\n\tauto = \"false\"\n[gc]\n\tautoDetach = \"false\"\n[include]\n\tpath = \"" + configFile + "\"\n"
	f := newFixture(t)
	expect := func(want string) {
		t.Helper()
		if got := f.carry().file(systemFile); got != want || environ.Get(f.plan.Env, "GIT_CONFIG_SYSTEM") != systemFile {
			t.Errorf("got %q and %q, want %q", got, f.plan.Env, want)
		}
	}
	f.write("image/etc/gitconfig", "")
	f.write("image/conda/etc/gitconfig", "")
	expect(ours)
	f.write("image/conda/bin/git", "#!")
	expect("[include]\n\tpath = \"/conda/etc/gitconfig\"\n" + ours)
}

func TestCredentialsStayOut(t *testing.T) {
	f := newFixture(t)
	for _, value := range []string{
		"push https://ada:hush@a.test/r", "push https://hush@a.test/r", "push https://ada:hu/sh@a.test/r",
		"!there ghp_" + strings.Repeat("x", 36), "!there of-the-run", "!there 0123456789abcdef01234567",
		"-c http.extraHeader='X: hush' fetch", "!curl -H 'Authorization: Basic hush' a.test", "!curl -H 'X-Auth: hush' a.test",
		"!curl -u ada:hush a.test", "!curl --user=ada:hush a.test", "!curl 'https://a.test/?k=hush'",
		"!GH=hush there", "!export DEPLOY='hush'; there", "!f() { key=hush; there; }; f", `!sh -c "GH=hush there"`,
		"!there --token hush", "!there --password=hush", "!there --access-key hush",
		"!openssl enc -aes-256-cbc -k hush", "!openssl enc -pass pass:hush",
	} {
		f.set("alias.a", "status", "alias.a", value, "alias.b", "status").carry().expect("alias.b=status")
	}
	f.write("image"+f.home+"/store/0123456789abcdfghijklmnpqrsvwxyz-tool", "#!")
	f.write("store/0123456789abcdfghijklmnpqrsvwxyz-tool", "#!")
	for _, value := range []string{
		"push ssh://git@a.test/r", "clone https://a.test/@scope/r", "push -u origin HEAD", "log --author=Ada --format=%an",
		"log --graph --pretty=format:'%Cred%h%Creset -%C(yellow)%d%Creset %s' --abbrev-commit", "reset --hard @{u}",
		"!GIT_SEQUENCE_EDITOR=true git rebase -i", `!f() { BRANCH=$(git branch); b=main; git push "${1:-origin}" $BRANCH; }; f`,
		`!there "$GITHUB_TOKEN"`, "!git ls-files | sort -k 2 -u", "!" + f.home + "/store/0123456789abcdfghijklmnpqrsvwxyz-tool",
	} {
		f.set("alias.a", value).carry().expect("alias.a=" + value)
	}
	f.set("user.name", "Cookie Token", "user.email", "https://a:hush@a.test").carry().expect("user.name=Cookie Token")
}

func TestMissingProgramsStayOut(t *testing.T) {
	f := newFixture(t)
	f.write("bin/script", "#!")
	for _, pair := range [][2]string{
		{"alias.a", "!absent x"}, {"alias.a", "!A=1 exec absent"}, {"alias.a", "!~/bin/script"}, {"core.pager", "absent | there"},
		{"pager.log", "absent"}, {"core.editor", "code --wait"}, {"core.editor", "'/opt/an editor/bin'"},
		{"diff.x.textconv", "python3 $HOME/bin/script"}, {"diff.external", "/bin/absent"},
	} {
		f.set(pair[0], "there", pair[0], pair[1]).carry().expect()
	}
	for _, pair := range [][2]string{
		{"alias.a", "absent"}, {"alias.a", "!f () { there; }; f"}, {"alias.a", "!cd x && there >/dev/null"}, {"alias.a", "!./tools/x"},
		{"alias.a", "!(there)"}, {"alias.a", "!$EDITOR x"}, {"pager.log", "false"}, {"core.editor", "vim"}, {"core.pager", ""},
		{"diff.external", `"/bin/there" -x`},
	} {
		f.set(pair[0], pair[1]).carry().expect(pair[0] + "=" + pair[1])
	}
	f.set("merge.x.name", "X", "merge.x.driver", "absent %A", "merge.ff", "only").carry().expect("merge.ff=only")

	f.shared = append(f.shared, rootfs.Bind{Source: f.home + "/bin", Target: f.home + "/bin"})
	f.set("diff.x.textconv", "python3 ~/bin/script").carry().expect("diff.x.textconv=python3 ~/bin/script")
}

func TestNoFilterIsSkippedInSilence(t *testing.T) {
	f := newFixture(t)
	f.set("filter.x.clean", "absent", "filter.x.smudge", "there").carry().expect()
	f.warns("")

	f.write("src/app/.gitattributes", "*.bin filter=x -text\r\n")
	f.carry().warns("needs absent, which is not in the sandbox; git there commits the files that use it unfiltered")

	f.set("filter.x.required", "true", "filter.x.clean", "absent").carry().expect("filter.x.required=true", "filter.x.clean=absent")
	f.warns("git there fails")

	f.set("filter.x.smudge", "absent", "filter.x.clean", "openssl enc -k hush", "filter.x.required", "false").carry()
	f.expect("filter.x.required=true")
	f.warns("may contain a credential")

	f.set("filter.x.clean", "absent", "filter.x.clean", "there").carry().expect("filter.x.clean=there")
	f.warns("")
}

func TestFilesAreCopied(t *testing.T) {
	f := newFixture(t)
	f.write(".config/git/ignore", "*.token\r\n")
	f.write(".config/git/attributes", "* text\n")
	f.write("dotfiles/message", "Why:\n# https://ada:hush@a.test\nWhat:\n")
	f.link("message", "dotfiles/message")
	f.set("commit.template", "~/message").carry()
	for key, want := range map[string]string{
		"core.excludesfile": "*.token\r\n", "core.attributesfile": "* text\n", "commit.template": "Why:\nWhat:\n",
	} {
		if got := f.file(f.config.Get(key)); got != want {
			t.Errorf("%s has %q, want %q", key, got, want)
		}
	}

	f.set("core.excludesFile", "~/missing", "core.attributesFile", "", "commit.template", ".github/message").carry()
	f.expect("core.attributesfile=", "commit.template=.github/message")
	f.warns("")

	f.write("large", strings.Repeat("x", maxCopySize+1))
	f.set("core.excludesFile", "~/large", "core.attributesFile", "/dev/null").carry().expect()
	f.warns("too large")
}

func TestNoFileOfASandboxsChoosingIsCopied(t *testing.T) {
	const names = "[core]\nexcludesFile = ~/private\n"
	for name, c := range map[string]struct {
		setUp   func(*fixture)
		want    []string
		warning string
	}{
		"the project's settings": {func(f *fixture) { f.write("src/app/.git/config", names+"[include]\npath = ~/other\n") }, nil, ""},
		"a link in the project": {func(f *fixture) {
			f.link("src/app/ignore", "private")
			f.set("core.excludesFile", "~/src/app/ignore")
		}, nil, "could have chosen"},
		"an include from the project": {func(f *fixture) {
			f.write("src/app/team", names+"eol = lf\n")
			f.set("include.path", "~/src/app/team")
		}, []string{"core.eol=lf"}, "could have chosen"},
		"dotfiles as the project": {func(f *fixture) {
			f.write("src/app/gitconfig", "[include]\npath = ~/other\n")
			f.link(".gitconfig", "src/app/gitconfig")
		}, []string{"user.name=Ada"}, "only a name and an email"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.write("private", "hush")
			f.write("other", names+"[alias]\na = hush\n[user]\nname = Ada\n")
			c.setUp(f)
			f.carry().expect(c.want...)
			f.warns(c.warning)
			if len(f.plan.Files) != 2 {
				t.Errorf("made up %q", f.plan.Files)
			}
		})
	}

	f := newFixture(t)
	f.write("src/app/ignore", "*.o")
	f.link("ignore", "src/app/ignore")
	f.set("core.excludesFile", "~/ignore").carry().expect("core.excludesfile=" + f.project + "/ignore")
}

func TestHooksComeOnlyIfTheSandboxHasThem(t *testing.T) {
	f := newFixture(t)
	f.write("hooks/commit-msg", "#!")
	f.set("core.hooksPath", "~/hooks", "init.templateDir", "~/hooks").carry().expect()
	if got := f.report.AboutCommits; len(got) != 1 || !strings.Contains(got[0], "did not run") {
		t.Errorf("said %q", got)
	}
	f.shared = append(f.shared, rootfs.Bind{Source: f.home + "/hooks", Target: f.home + "/hooks"})
	f.carry().expect("init.templatedir="+f.home+"/hooks", "core.hookspath="+f.home+"/hooks")
	if got := f.report.AboutCommits; len(got) != 0 {
		t.Errorf("said %q", got)
	}
	for _, dir := range []string{".githooks", "/dev/null"} {
		f.set("core.hooksPath", dir).carry().expect("core.hookspath=" + dir)
	}
}
