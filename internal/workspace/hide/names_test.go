package hide

import (
	"strings"
	"testing"
)

func TestByName(t *testing.T) {
	for want, paths := range map[Class]string{
		Secret: `.env .ENV a/.env.local .env~ #.env# .env.bak ..env.swp .env.swp .npmrc.swp prod.env .env/production id_rsa_work.old
			/home/me/.aws/credentials .ssh/anything .aws/sso/cache/x.json a.tfstate.backup terraform.tfstate.17.backup example.key .git/config.lock`,
		Settings: `.git/config .git/modules/refs/x/config a/.npmrc .npmrc~ .npmrc.orig NuGet.Config .ssh/config .docker/config.json`,
		Reflog:   `.git/logs/HEAD .git/worktrees/a/logs/HEAD .git/logs/refs/heads/x.key`,
		Unknown:  `node_modules/local/.env deploy package.json config.json .ssh/known_hosts .ssh/id_rsa.pub cert.pem .env/bin/python .environment`,
		Ordinary: `main.go a/b.min.js .env.example .npmrc.template .git/HEAD .git/refs/heads/x.key .git/objects/ab/cd
			node_modules/a/credentials.json node_modules/a/.npmrc node_modules/a/key.pem locales/de/auth.json env.example lib/site-packages/a/METADATA ~`,
	} {
		for path := range strings.FieldsSeq(paths) {
			if got := ByName(path); got != want {
				t.Errorf("%s is of class %d, not %d", path, got, want)
			}
		}
	}
}

func TestCopiesOfAFileManager(t *testing.T) {
	for path, want := range map[string]Class{".env 2": Secret, ".env (1)": Secret, ".npmrc copy": Settings, ".npmrc copy 2": Settings, "config notes": Unknown} {
		if got := ByName(path); got != want {
			t.Errorf("%s is of class %d, not %d", path, got, want)
		}
	}
}

func TestPatternsMakeExceptionsToTheList(t *testing.T) {
	h, err := New([]string{"*.pem", "!*.key"}, []string{".npmrc", "/testdata"})
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]Class{"a.pem": Always, "a.key": Ordinary, "a.key/.env": Secret, "a/.npmrc": Ordinary, "testdata/.env": Ordinary} {
		if got := h.Class(path, false); got != want {
			t.Errorf("%s is of class %d, not %d", path, got, want)
		}
	}
	if !h.ShowsName("/home/me/.npmrc") || h.ShowsName("/testdata/.env") {
		t.Error("only a pattern without a slash applies outside the workspace")
	}
}
