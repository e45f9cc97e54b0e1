package gitsettings

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
)

func TestReadsAsGitDoes(t *testing.T) {
	const ada = "[user]\nname = Ada\nemail = ada@home.test\n"
	conditional := func(condition string) string { return ada + "[includeIf \"" + condition + "\"]\n\tpath = work\n" }
	for name, c := range map[string]struct {
		config string
		env    []string
	}{
		"empty": {},
		"notepad": {config: "\ufeff# c\r\n[USER] Name = \"A \\\"B\\\"\"  C\\\r\nD ; c\r\nemail=a@b#c\r\n" +
			"[core]\r\n\tAutoCRLF\r\n\teol = crlf"},
		"quoting": {config: `[alias]
	lg = log --graph --pretty=format:'%C(red)%h %s' # short
	hash = "!git log | sh -c 'echo \"#$1;\" \\\\'"
	two = "!f() { \
		git status;\n\tgit diff; \
	}; f"
	space = "  log  "
	empty =
[diff "a \"b\" \\c"] xfuncname = "^\\s*(def|class)"
[Color.Diff] meta = "yellow bold"`},
		"many values":    {config: "[versionsort]\nsuffix = -rc\n[pull]\nrebase\n[versionsort]\nsuffix = -beta\nsuffix = -rc\n"},
		"include":        {config: ada + "[include]\npath = ~/work\npath = missing\n[user]\nname = Later"},
		"through a link": {config: "[include]\npath = link/../beside"},
		"gitdir":         {config: conditional("gitdir:~/src/")},
		"gitdir here":    {config: conditional("gitdir:./src/")},
		"gitdir other":   {config: conditional("gitdir:~/SRC/")},
		"gitdir/i":       {config: conditional("gitdir/i:SRC/")},
		"onbranch":       {config: conditional("onbranch:team/")},
		"onbranch other": {config: conditional("onbranch:main")},
		"remote":         {config: conditional("hasconfig:remote.*.url:https://work.test/**")},
		"remote other":   {config: conditional("hasconfig:remote.*.url:https://home.test/**")},
		"no system":      {ada, []string{"GIT_CONFIG_NOSYSTEM=Yes"}},
		"other global":   {ada, []string{"GIT_CONFIG_GLOBAL=~/work"}},
		"no global":      {ada, []string{"GIT_CONFIG_GLOBAL=/dev/null"}},
		"empty global":   {ada, []string{"GIT_CONFIG_GLOBAL="}},
		"other XDG":      {ada, []string{"XDG_CONFIG_HOME=~/deep"}},
		"variables":      {ada, []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=Diff.A.b.Binary", "GIT_CONFIG_VALUE_0=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.write(".gitconfig", c.config)
			f.write("system", "[init]\ndefaultBranch = system\n")
			f.write(".config/git/config", "[init]\ndefaultBranch = xdg\n")
			f.write("deep/git/config", "[init]\ndefaultBranch = deep\n")
			f.write("deep/beside", "[init]\ndefaultBranch = beside\n")
			f.link("link", "deep/git")
			f.write("work", "[user]\nemail = ada@work.test\n")
			f.write("src/app/.git/config", "[remote \"origin\"]\nurl = https://work.test/a/b\n")
			for _, pair := range c.env {
				f.env = append(f.env, strings.Replace(pair, "~", f.home, 1))
			}
			f.write("carried", f.carry().file(configFile))
			f.warns("")
			want, got := f.gitList(), f.gitList("--file", f.home+"/carried")
			if !slices.Equal(got, want) || len(want) == 0 {
				t.Errorf("git reads\n%q inside, and\n%q on the host", got, want)
			}
		})
	}
}

func TestFilesThatGitWouldRefuse(t *testing.T) {
	f := newFixture(t)
	f.must(syscall.Mkfifo(f.home+"/fifo", 0o600))
	f.set("include.path", "fifo", "include.path", ".gitconfig", "include.path", ".gitconfig", "user.name", "Ada").carry()
	if f.config.Get("user.name") != "Ada" || len(f.config) > maxConfigFiles {
		t.Errorf("a FIFO and a loop gave %v", f.config)
	}
	f.write(".gitconfig", "[user]\nname = \"Ada\n")
	f.carry().expect()
	f.warns(".gitconfig do not apply")
}

func TestSystemFileIsThatOfTheFirstGit(t *testing.T) {
	f := newFixture(t)
	f.write("conda/bin/git", "#!")
	f.write("conda/etc/gitconfig", "[core]\neol = lf\n")
	f.write("src/app/bin/git", "#!")
	f.write("src/app/etc/gitconfig", "[core]\neol = crlf\n")
	f.env = []string{"HOME=" + f.home, "PATH=" + f.project + "/bin:" + f.home + "/conda/bin:/usr/bin"}
	f.carry().expect("core.eol=lf")
}

func TestEmailFromTheEnvironmentComesLast(t *testing.T) {
	f := newFixture(t)
	f.env = append(f.env, "EMAIL=env@example.test")
	f.carry().expect("user.email=env@example.test")
	f.set("user.email", "ada@example.test").carry().expect("user.email=ada@example.test")
}

func TestSigning(t *testing.T) {
	const on, off = "[commit]\ngpgSign\n", "[commit]\ngpgSign = 0\n"
	for name, c := range map[string]struct {
		global, project   string
		signs, overridden bool
	}{
		"never":             {off, "", false, false},
		"globally":          {on, "", true, true},
		"in the project":    {off, on, true, true},
		"not in it":         {on, off, false, true},
		"tags only":         {"", "[tag]\ngpgSign = yes\n", false, true},
		"included":          {"", "[include]\npath = ../team\n", true, true},
		"included from far": {"", "[include]\npath = ~/far\n", false, false},
	} {
		f := newFixture(t)
		f.write(".gitconfig", c.global)
		f.write("src/app/.git/config", c.project)
		f.write("src/app/team", on)
		f.write("far", on)
		f.carry().expect()
		signs, told := SignsCommits(f.env, f.project), len(f.report.AboutCommits) == 1
		overridden := strings.Contains(environ.Get(f.plan.Env, "GIT_CONFIG_PARAMETERS"), "'tag.gpgsign=false'")
		if signs != c.signs || told != c.signs || overridden != c.overridden {
			t.Errorf("%s: signs %v, told %v, overridden %v", name, signs, told, overridden)
		}
	}
}
