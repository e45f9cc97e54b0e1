package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// project makes files, and links where the content starts with "->", and opens its folder ctx.
func project(t *testing.T, files map[string]string, ignore string, hidden ...string) (*Context, string) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	imagetest.Check(t, err)
	for name, content := range files {
		name = filepath.Join(top, name)
		imagetest.Check(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			imagetest.Check(t, os.Symlink(strings.Replace(target, "TOP", top, 1), name))
		} else {
			imagetest.Check(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
	c, err := OpenContext(ContextOptions{
		Dir: top + "/ctx", Hiding: hide.Rules{Workspace: top, Hide: hidden}, State: top + "/ctx/state", Ignore: []byte(ignore),
	})
	imagetest.Check(t, err)
	t.Cleanup(c.Close)
	return c, top + "/ctx"
}

func walk(t *testing.T, c *Context, dir string) (found []string) {
	names, err := c.List(dir)
	imagetest.Check(t, err)
	for _, name := range names {
		file, err := c.Lstat(path.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		imagetest.Check(t, err)
		if found = append(found, path.Join(dir, name)[1:]); file.IsDir() {
			found = append(found, walk(t, c, path.Join(dir, name))...)
		}
	}
	return found
}

func TestDockerignore(t *testing.T) {
	files := map[string]string{}
	for _, name := range strings.Fields("a.log keep.log sub/b.log deps/x/y deps/x/KEEP deps/z/y out/y src/m.tmp src/m.go") {
		files["ctx/"+name] = ""
	}
	c, dir := project(t, files, "# comment\n*.log\n!keep.log\n/deps/\n!deps/*/KEEP\n out \n**/*.tmp\n")
	imagetest.Check(t, unix.Mkfifo(dir+"/pipe", 0o644))
	if got, want := walk(t, c, "/"), strings.Fields("deps deps/x deps/x/KEEP keep.log src src/m.go sub sub/b.log"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHiddenFilesAndLinksGiveNothing(t *testing.T) {
	const secret = "npm_0123456789abcdefghijklmnopqrstuvwxyz"
	c, _ := project(t, map[string]string{
		"outside": secret, "ctx/.env": "A=" + secret, "ctx/notes/plan": secret, "ctx/state/key": secret, "ctx/plain": "plain",
		"ctx/.npmrc": "fund=false\n//npm.example.com/:_authToken=" + secret + "\n", "ctx/ignored": secret,
		"ctx/up": "->../outside", "ctx/absolute": "->TOP/outside", "ctx/top": "->..", "ctx/env": "->.env", "ctx/i": "->ignored",
		"ctx/twin": "->/../plain",
	}, "ignored", "/ctx/notes")
	for _, name := range strings.Fields("../outside .env notes/plan state/key up absolute top/outside env i") {
		if content, err := ReadFile(c, name); content != nil || err != nil {
			t.Errorf("%s gives %q, %v", name, content, err)
		}
	}
	if content, err := ReadFile(c, "twin"); string(content) != "plain" {
		t.Errorf("a link within the context gives %q, %v", content, err)
	}
	if content, err := ReadFile(c, ".npmrc"); !strings.HasPrefix(string(content), "fund=false\n") || strings.Contains(string(content), secret) {
		t.Errorf(".npmrc gives %q, %v", content, err)
	}
	if got := slices.Concat(c.Withheld(judge.Hidden), c.Withheld(judge.Redacted)); !slices.Equal(got, strings.Fields(".env notes notes/plan .npmrc")) {
		t.Errorf("withheld: %q", got)
	}
}

func TestAFileThatChangesAfterItWasJudgedIsNotRead(t *testing.T) {
	c, dir := project(t, map[string]string{"ctx/a": "first"}, "")
	file, err := c.Lstat("/a")
	imagetest.Check(t, err)
	imagetest.Check(t, os.WriteFile(dir+"/a", []byte("a second text"), 0o644))
	content, err := file.Open()
	imagetest.Check(t, err)
	defer content.Close()
	if read, err := io.ReadAll(content); len(read) > 0 || err == nil || !strings.Contains(err.Error(), "changed while") {
		t.Errorf("read %q, %v", read, err)
	}
}
