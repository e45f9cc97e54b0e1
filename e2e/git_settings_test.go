//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const gitSettingsUser = "[user]\nname = Tester\nemail = tester@example.test\n"

// gitSettingsPaths returns a PATH for Debian's git, and one for conda-forge's.
func gitSettingsPaths(t *testing.T) map[string]string {
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if strings.HasSuffix(folder, "/conda/review/bin") {
			return map[string]string{"debian": "/usr/bin:/bin", "conda": folder + ":/usr/bin:/bin"}
		}
	}
	t.Fatal("run `make integration`, or export PATH=$(.ci/tools .ci/needs/review.txt)")
	return nil
}

func TestGitSettingsGiveTheHostsCommit(t *testing.T) {
	t.Parallel()
	const script = `set -e
		export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
		git init -q
		echo large > a.bin; echo junk > a.swp; printf 'a\r\nb\r\n' > a.txt; echo quiet > a.up
		git add -A; GIT_EDITOR='sed -i 1s/^/Add/' git save
		git --version; git branch --show-current; git log --format='%H %s'; git ls-files; git show :a.bin :a.up; git ls-files --eol a.txt`
	for name, path := range gitSettingsPaths(t) {
		t.Run(name, func(t *testing.T) {
			sandboxtest.Each(t, func(h *sandboxtest.Host) {
				h.Env = append(h.Env, "PATH="+h.Home+"/.local/bin:"+path, "GIT_CONFIG_NOSYSTEM=1")
				h.Write(h.Home+"/.local/bin/shout", "#!/bin/sh\ntr a-z A-Z\n")
				h.Write(h.Home+"/.config/git/config", "[init]\ndefaultBranch = trunk\n[filter \"up\"]\nclean = shout\n")
				h.Write(h.Home+"/.config/git/attributes", "*.bin filter=lfs -text\n*.up filter=up\n")
				h.Write(h.Home+"/.ignore", "*.swp\n")
				h.Write(h.Home+"/.message", " from the template\n")
				h.Write(h.Home+"/.gitconfig", gitSettingsUser+"[core]\nautocrlf = input\nexcludesFile = ~/.ignore\n"+
					"[commit]\ntemplate = ~/.message\n[alias]\nsave = commit -q --signoff\n")
				want := h.HostSh("git lfs install --skip-repo >/dev/null; mkdir ../twin; cd ../twin; " + script)
				h.Sh(script).OK().Prints(strings.TrimSpace(want)).
					Says("trunk", "Add from the template", "oid sha256:", "QUIET", "i/lf").Omits("a.swp").Omits("unsigned")
			})
		})
	}
}

func TestGitSettingsLeaveCredentialsOut(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Env = append(h.Env, "DEPLOY=hush-of-the-run")
		h.Write(h.Home+"/.git-credentials", "https://ada:hush@git.example.test\n")
		h.Write(h.Home+"/private", "hush\n")
		h.Write(h.Home+"/.config/git/ignore", "seen-ignored\n")
		h.Write(h.Home+"/.gitconfig", gitSettingsUser+`signingKey = hush
[credential]
	helper = "!echo password=hush"
[http]
	extraHeader = Authorization: Bearer hush
[url "https://ada:hush@git.example.test/"]
	insteadOf = git@git.example.test:
[alias]
	login = push https://ada:hush@git.example.test/r
	plain = push https://git.example.test/seen-url
	variable = !GH=hush git push
	bound = !echo hush-of-the-run
	greet = !echo seen-shell
[filter "crypt"]
	clean = sed s/^/hush/ --password hush
`)
		h.Write(".gitattributes", "*.key filter=crypt\n")
		h.HostSh("git init -q; git remote add origin git@git.example.test:r; git config core.attributesFile ~/private")
		policy := h.Policy("network: {allow: [git.example.test]}\nsecrets: {DEPLOY: {from: 'env:DEPLOY', hosts: [git.example.test]}}")
		h.Sh(`git config -l; env; grep -rsh -e hush -e seen- /etc/gitconfig /etc/glassroom ~
			git greet; echo "remote $(git remote get-url origin)"
			echo plain > a.txt; echo plain > a.key; git add a.txt && echo added; git add a.key`, policy).Exits(128).
			Says("seen-url", "seen-shell", "seen-ignored", "remote https://git.example.test/r", "added",
				`your git filter "crypt" may contain a credential`, "clean filter 'crypt' failed").Omits("hush")
	})
}

func TestGitSettingsWithoutTheirProgram(t *testing.T) {
	t.Parallel()
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		tool := h.Write(h.Home+"/tools/shout", "#!/bin/sh\ntr a-z A-Z\n")
		hooks := filepath.Dir(h.Write(h.Home+"/hooks/commit-msg", "#!/bin/sh\necho from the hook >> \"$1\"\n"))
		h.Write(h.Home+"/.gitconfig", gitSettingsUser+
			"[core]\nhooksPath = ~/hooks\n[diff]\nexternal = ~/tools/shout\n[filter \"up\"]\nclean = ~/tools/shout\nrequired\n")
		h.Write(".gitattributes", "*.up filter=up\n")
		h.HostSh("git init -q; git add -A; git commit -qm first")
		const commit = "git commit -q --allow-empty -m second; git log -1; echo quiet > a.up; git add a.up && git show :a.up"
		h.Sh("echo '# new' >> .gitattributes; git diff; "+commit).Exits(128).
			Says("+# new", "needs ~/tools/shout", "clean filter 'up' failed", "did not run").Omits("from the hook")
		h.Sh(commit, "--ro", tool, "--ro", hooks).OK().Says("QUIET", "from the hook").Omits("your git")
	})
}

func TestGitSettingsInAnImage(t *testing.T) {
	t.Parallel()
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write(h.Home+"/.gitconfig", "[alias]\nthere = !show it\nabsent = !git log\n")
		program, err := os.ReadFile(sandboxtest.Build(h.T, "internal/testkit/imagetest/show"))
		h.Must(err)
		show := imagetest.File("bin/show", string(program)).WithMode(0o700)
		archive := imagetest.Tar(h.T, show, imagetest.File("etc/gitconfig", "[a]\nown"))
		h.Glassroom("image", "import", h.Write(h.Dir+"/image.tar", string(archive)), "small").OK()
		h.Glassroom("run", "--image", "small", "--", "show", "/etc/gitconfig", "/etc/glassroom/git/config").OK().
			Says("[a]\nown\n", `path = "/etc/glassroom/git/config"`, "!show it").Omits("absent")
	})
}

func TestGitLeavesNoMaintenanceRunning(t *testing.T) {
	t.Parallel()
	const commit = "GIT_TRACE=1 git commit -q --allow-empty -m one 2>&1"
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Env = append(h.Env, "PATH="+gitSettingsPaths(t)["conda"])
		h.Write(h.Home+"/.gitconfig", gitSettingsUser)
		h.HostSh("git init -q")
		h.Sh(commit, "--workspace=direct").OK().Says("git commit").Omits("git maintenance")
		h.HostSh("git config maintenance.auto true")
		h.Sh(commit, "--workspace=direct").OK().Says("git maintenance run --auto --quiet --no-detach")
		if locks := h.HostSh("find .git -name '*.lock'"); locks != "" {
			h.T.Errorf("the runs left %s", locks)
		}
	})
}

func TestGitSettingsOfAUserWhoSigns(t *testing.T) {
	t.Parallel()
	const notice = "those made in the sandbox are unsigned"
	const script = "git commit -q --allow-empty -m second && git tag -fm v1 v1 && git cat-file commit v1"
	for name, path := range gitSettingsPaths(t) {
		t.Run(name, func(t *testing.T) {
			sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
				h.Env = append(h.Env, "PATH="+path)
				h.Write(h.Home+"/.gitconfig", gitSettingsUser)
				h.HostSh("git init -q; git commit -q --allow-empty -m first; git config commit.gpgSign true; git config tag.gpgSign true")
				h.Sh("git log; touch file").OK().Omits(notice)
				h.Sh("git log", "--workspace=direct").OK().Omits(notice)
				for _, mode := range []string{"review", "direct"} {
					result := h.Sh(script, "--workspace="+mode).OK().Says("second").Omits("gpgsig")
					if n := strings.Count(result.Stderr, notice); n != 1 {
						h.T.Errorf("%s: %d notices in %s", mode, n, result)
					}
				}
			})
		})
	}
}
