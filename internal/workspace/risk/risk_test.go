package risk

import (
	"strings"
	"testing"
)

func verdict(f Finding) string {
	switch {
	case f.Held:
		return "held"
	case f.Why != "":
		return "flagged"
	}
	return "plain"
}

func TestNames(t *testing.T) {
	for _, c := range []struct {
		judge       func(string) Finding
		want, paths string
	}{
		{OfPath, "held", ".envrc a/b/.ENVRC x.code-workspace a/.config/mise/config.toml .idea/a/b a/.git .run.run/.run"},
		{OfPath, "flagged", ".github/workflows/x.yml a/setup.py Jenkinsfile"},
		{OfPath, "plain", "a.envrc .envrc.md .vscodeignore .github/CODEOWNERS .config/other .gitignore my.git"},
		{OfLink, "held", ".github a/.config"},
		{OfLink, "plain", "github"},
		{InGitDir, "held", "hooks hooks/pre-commit config CONFIG info/attributes rebase-merge/x objects/info/alternates remotes/x unknown"},
		{InGitDir, "plain", "HEAD ORIG_HEAD MERGE_MSG index refs/heads/config logs/HEAD hooks/x.sample info/exclude"},
	} {
		for path := range strings.FieldsSeq(c.paths) {
			if got := verdict(c.judge(path)); got != c.want {
				t.Errorf("%s is %s, want %s", path, got, c.want)
			}
		}
	}
}

func TestGitConfig(t *testing.T) {
	const mine = "[core]\nbare = false\nhooksPath = safe\n[remote \"origin\"]\nurl = https://example.com/a\n"
	for _, c := range []struct{ before, after, want string }{
		{"", "[core]\nbare = false\n[remote \"origin\"]\nurl = https://example.com/a\n", "plain"},
		{"", "[remote \"origin\"]\nurl = ext::sh -c x\n", "held"},
		{"", "[core]\nworktree = /\n", "held"},
		{mine, mine + "[branch \"x\"]\nremote = origin\nmerge = refs/heads/x\n[user]\nname = A\n", "plain"},
		{mine, mine + "[branch \"x\"]\nremote = ext::x\n", "held"},
		{mine, mine + "[user] name = A\n[core] fsmonitor = x\n", "held"},
		{mine, mine + "[include]\npath = x\n", "held"},
		{mine, strings.Replace(mine, "example.com", "example.org", 1), "held"},
		{mine, "[core]\nbare = false\n", "held"},
		{mine, mine + "[", "held"},
	} {
		if got := verdict(OfGitConfig([]byte(c.before), []byte(c.after), false)); got != c.want {
			t.Errorf("%q is %s, want %s", c.after, got, c.want)
		}
	}
}

func FuzzJudges(f *testing.F) {
	f.Add("a/.envrc", []byte("[a]\nb=c\n"))
	f.Add("x.code-workspace", []byte(`{"scripts":{"a":"b"}}`))
	f.Fuzz(func(t *testing.T, path string, content []byte) {
		if OfPath(path).Held && !OfPath("deep/"+path).Held {
			t.Errorf("%q is held only at the top", path)
		}
		for _, judge := range []ContentJudge{OfGitConfig, ofAttributes, ofManifest, ofHead} {
			judge(content, []byte(path), false)
			if verdict(judge(nil, content, true)) == "plain" {
				t.Error("what could not be read passed")
			}
		}
	})
}
