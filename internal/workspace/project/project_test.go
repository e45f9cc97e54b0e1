package project

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	for name, text := range files {
		name = filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(name), 0o755) != nil || os.WriteFile(name, []byte(text), 0o644) != nil {
			t.Fatal("cannot write", name)
		}
	}
	return dir
}

func TestRootAndRemotes(t *testing.T) {
	home := tree(t, map[string]string{
		".git/HEAD": "", "plain/sub/f": "", "repo/.git/HEAD": "", "repo/a/b/f": "", "repo/a/.git/junk": "",
		"linked/.git": "gitdir: ../repo/.git/worktrees/w\n", "linked/a/f": "",
		"repo/.git/worktrees/w/HEAD": "", "repo/.git/worktrees/w/commondir": "../..\n",
		"repo/.git/config": `[submodule "x"]
	url = https://git.test/other/x
[remote "origin"]
	url = git@Git.Test:acme/site.git
	pushurl = "https://me:pw@git.test/me/fork/" # a comment
[remote "odd"]
	url = ../local:path
	url = https://git.test/acme/%2a
	url = ssh://git@git.test:2222/acme/site`,
	})
	for dir, want := range map[string]string{"plain/sub": "plain/sub", "repo": "repo", "repo/a/b": "repo", "linked/a": "linked"} {
		if got := Root(home+"/"+dir, home); got != home+"/"+want {
			t.Errorf("the root of %s is %s, want %s", dir, got, want)
		}
	}
	for _, root := range []string{"repo", "linked"} {
		if got := fmt.Sprint(Remotes(home + "/" + root)); got != "[{git.test acme/site false false} {git.test me/fork false true}]" {
			t.Errorf("the remotes of %s are %s", root, got)
		}
	}
}

func TestReadFileIsBounded(t *testing.T) {
	dir := tree(t, map[string]string{"four": "1234"})
	if err := syscall.Mkfifo(dir+"/fifo", 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile(dir+"/four", 4); string(data) != "1234" {
		t.Error(err)
	}
	for name, want := range map[string]string{"four": "is over 3B", "fifo": "not a regular file"} {
		if _, err := ReadFile(dir+"/"+name, 3); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
