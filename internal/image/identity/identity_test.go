package identity

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

func TestGitUser(t *testing.T) {
	const plain, work = "[user]\nname = Ada\nemail = ada@home.test\n", "[user]\nemail = ada@work.test\n"
	conditional := func(condition string) string { return plain + "[includeIf \"" + condition + "\"]\n\tpath = work\n" }
	for name, c := range map[string]struct{ config, name, email string }{
		"none":           {"", "", ""},
		"syntax":         {"\ufeff# c\r\n[USER] Name = \"A \\\"B\\\"\"  C\\\r\nD ; c\r\nflag\r\nemail=a@b#c", `A "B"  CD`, "a@b"},
		"other sections": {plain + "[user \"x\"]\nname = No\n[alias]\nname = \"a\\\n[user] name = No\"\n", "Ada", "ada@home.test"},
		"include":        {plain + "[include]\npath = ~/work\npath = missing\npath = fifo", "Ada", "ada@work.test"},
		"later wins":     {"[include]\npath = work\n" + plain, "Ada", "ada@home.test"},
		"include loop":   {plain + "[include]\npath = .gitconfig\npath = .gitconfig", "Ada", "ada@home.test"},
		"gitdir":         {conditional("gitdir:~/src/"), "Ada", "ada@work.test"},
		"gitdir other":   {conditional("gitdir:~/SRC/"), "Ada", "ada@home.test"},
		"gitdir/i":       {conditional("gitdir/i:SRC/"), "Ada", "ada@work.test"},
		"onbranch":       {conditional("onbranch:team/"), "Ada", "ada@work.test"},
		"onbranch other": {conditional("onbranch:main"), "Ada", "ada@home.test"},
		"remote":         {conditional("hasconfig:remote.*.url:https://work.test/**"), "Ada", "ada@work.test"},
		"remote other":   {conditional("hasconfig:remote.*.url:https://home.test/**"), "Ada", "ada@home.test"},
	} {
		home := t.TempDir()
		for file, text := range map[string]string{
			".gitconfig": c.config, "work": work, "src/app/.git/HEAD": "ref: refs/heads/team/x\n",
			"src/app/.git/config": "[remote \"origin\"]\nurl = https://work.test/a/b\n[include]\npath = ~/work",
		} {
			file = filepath.Join(home, file)
			if os.MkdirAll(filepath.Dir(file), 0o755) != nil || os.WriteFile(file, []byte(text), 0o644) != nil {
				t.Fatal("cannot write", file)
			}
		}
		if err := syscall.Mkfifo(home+"/fifo", 0o600); err != nil {
			t.Fatal(err)
		}
		caller := Caller{Home: home, Project: home + "/src/app", Env: []string{"GIT_CONFIG_NOSYSTEM=1"}}
		// What the sandbox gets must read back as what was found.
		got, err := gitfile.ParseConfig([]byte(caller.gitconfig()))
		if err != nil || got.Get("user.name") != c.name || got.Get("user.email") != c.email {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestNameAndHome(t *testing.T) {
	for _, c := range []struct {
		caller     Caller
		name, home string
	}{
		{Caller{User: "ada", Home: "/home/ada/"}, "ada", "/home/ada"},
		{Caller{User: "ada", Home: "/root", IsRoot: true}, "user", "/root"},
		{Caller{}, "user", "/home/user"},
		{Caller{User: "a:0:0\nb", Home: "/a:b"}, "user", "/home/user"},
		{Caller{User: "daemon", Home: "/usr/sbin"}, "daemon", "/home/daemon"},
		{Caller{User: "nobody", Home: "/"}, "user", "/home/user"},
	} {
		if name, home := c.caller.Name(), c.caller.HomeInside(); name != c.name || home != c.home {
			t.Errorf("%+v: got %s and %s", c.caller, name, home)
		}
	}
}

func TestInherited(t *testing.T) {
	caller := Caller{Env: []string{
		"TERM=old", "TERM=xterm", "TZ=:Europe/Paris", "LANG=de_DE@euro", "GIT_AUTHOR_NAME=Ada L",
		"LC_ALL=https://u:pw@x.test", "LC_TIME=u:pw@x.test", "LC_TOKEN=secret", "API_KEY=secret", "GIT_AUTHOR_EMAIL=a\nb",
	}}
	want := []string{"TERM=xterm", "TZ=:Europe/Paris", "LANG=de_DE@euro", "GIT_AUTHOR_NAME=Ada L"}
	if got := caller.Inherited(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
