package gitsettings

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// fixture is a home with a repository in it, and an image that has a few programs.
type fixture struct {
	t             *testing.T
	home, project string
	env           []string
	shared        []rootfs.Bind

	// These are set by carry.
	plan   rootfs.Plan
	config gitfile.Config
	report Report
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t}
	home, err := filepath.EvalSymlinks(t.TempDir())
	f.must(err)
	f.home, f.project = home, home+"/src/app"
	f.env = []string{"HOME=" + home, "GIT_CONFIG_SYSTEM=" + home + "/system"}
	f.shared = []rootfs.Bind{{Source: f.project, Target: f.project}}
	f.write("src/app/.git/HEAD", "ref: refs/heads/team/x\n")
	f.write("src/app/.git/objects/keep", "")
	f.write("src/app/.git/refs/keep", "")
	for _, program := range []string{"git", "sh", "curl", "openssl", "python3", "vim", "code", "there"} {
		f.write("image/bin/"+program, "#!")
	}
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// write makes a file in the home. It is executable.
func (f *fixture) write(name, text string) {
	f.t.Helper()
	name = filepath.Join(f.home, name)
	f.must(os.MkdirAll(filepath.Dir(name), 0o755))
	f.must(os.WriteFile(name, []byte(text), 0o755))
}

func (f *fixture) link(name, target string) {
	f.t.Helper()
	f.must(os.Symlink(filepath.Join(f.home, target), filepath.Join(f.home, name)))
}

func (f *fixture) carry() *fixture {
	f.t.Helper()
	f.plan = rootfs.Plan{Base: f.home + "/image", Home: f.home, Env: []string{"PATH=/conda/bin:/bin"}, Files: []rootfs.File{{Path: systemFile}}}
	hasSecret := func(text string) bool { return strings.Contains(text, "of-the-run") }
	f.report = Carry(Host{Env: f.env, Project: f.project, HasSecret: hasSecret}, &f.plan, f.shared)
	var err error
	f.config, err = gitfile.ParseConfig([]byte(f.file(configFile)))
	f.must(err)
	return f
}

// set makes ~/.gitconfig of keys and values in turn.
func (f *fixture) set(pairs ...string) *fixture {
	f.t.Helper()
	var config gitfile.Config
	for pair := range slices.Chunk(pairs, 2) {
		s, ok := gitfile.ParseKey(pair[0])
		if !ok {
			f.t.Fatalf("%q is no key", pair[0])
		}
		s.Value = pair[1]
		config = append(config, s)
	}
	f.write(".gitconfig", string(config.Format()))
	return f
}

// file returns a made-up file of the sandbox.
func (f *fixture) file(name string) string {
	for _, file := range f.plan.Files {
		if file.Path == name {
			return string(file.Data)
		}
	}
	return ""
}

// expect compares the carried settings with lines of key=value.
func (f *fixture) expect(want ...string) {
	f.t.Helper()
	var got []string
	for _, s := range f.config {
		got = append(got, s.Key()+"="+s.Value)
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("carried %q, want %q", got, want)
	}
}

// warns expects one warning with text in it, or none if text is empty.
func (f *fixture) warns(text string) {
	f.t.Helper()
	got := f.report.Warnings
	if text == "" && len(got) > 0 || text != "" && (len(got) != 1 || !strings.Contains(got[0], text)) {
		f.t.Errorf("warned of %q, want %q", got, text)
	}
}

// gitList returns the settings that real git lists in the project, without the includes themselves.
func (f *fixture) gitList(args ...string) []string {
	f.t.Helper()
	cmd := exec.Command("git", append([]string{"config", "--list", "--null"}, args...)...)
	cmd.Dir, cmd.Env = f.project, f.env
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.t.Fatalf("git config: %v: %s", err, out)
	}
	var list []string
	for entry := range strings.SplitSeq(string(out), "\x00") {
		key, value, hasValue := strings.Cut(entry, "\n")
		if !hasValue {
			value = "true"
		}
		if key != "" && !strings.HasPrefix(key, "include") && !strings.HasPrefix(key, "remote.") {
			list = append(list, key+"="+value)
		}
	}
	return list
}
