package homesetup

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

var example = policy.Setup{Notes: []string{"a note"}, Files: []policy.SetupFile{
	{Preset: "a", Path: "~/.a/skills/run", Content: "mine", Executable: true},
	{Preset: "a", Path: "~/.a/settings.json", Content: `{"hooks": {"start": "` + policy.HomeRef + `/x"}}`, Settings: true},
	{Preset: "a", Path: "~/.a/config.toml", Content: "[t]\nk = 1\n", Settings: true},
}}

// newHome has a folder "outside" beside it, with one file.
func newHome(t *testing.T) Home {
	h := Home{Dir: t.TempDir() + "/home", Inside: "/home/u"}
	if err := os.Mkdir(h.Dir, 0o700); err != nil {
		t.Fatal(err)
	}
	sh(t, h, "mkdir ../outside; printf mine >../outside/run")
	return h
}

func sh(t *testing.T, h Home, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = h.Dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

func restore(t *testing.T, h Home, setup policy.Setup) string {
	t.Helper()
	notes, err := h.Restore(t.Context(), setup)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(notes, "\n")
}

func TestWhateverARunLeavesIsRestored(t *testing.T) {
	for _, script := range []string{
		"true", "rm -r .a .glassroom", "chmod 0 .a/skills/run .a/skills .a", "chmod 600 .a/skills/run",
		"rm -r .a/skills; ln -s ../../outside .a/skills", "rm -r .a; ln -s \"$PWD/../outside\" .a", "rm -r .a; mkfifo .a",
		"mv .a .b; ln -s .b .a; echo bent >.b/skills/run", "ln -sf ../../../outside/run .a/skills/run",
		"rm .a/skills/run .a/settings.json; mkfifo .a/skills/run .a/settings.json", "rm .a/skills/run; mkdir -p .a/skills/run/x",
		"truncate -s 1T .a/skills/run .a/settings.json .glassroom/setup.json", "echo '[' | tee .a/settings.json .a/config.toml",
		"rm -r .glassroom; ln -s ../outside .glassroom; echo bent >.a/skills/run", "rm .glassroom/setup.json; mkdir .glassroom/setup.json",
		"ln -s ../../outside .glassroom/replaced; echo bent >.a/skills/run",
		`ln -s ../outside o; echo '{"version":1,"files":{"../outside/run":{"preset":"a"},"o/run":{"preset":"a"}}}' >.glassroom/setup.json`,
	} {
		h := newHome(t)
		restore(t, h, example)
		sh(t, h, script)
		restore(t, h, example)
		got := sh(t, h, "test -x .a/skills/run; test ! -L .a/skills/run; cat .a/skills/run .a/*.* ../outside/*; ls -A ../outside")
		if want := `mine[t] k = 1 { "hooks": { "start": "/home/u/x" } } minerun`; got != want {
			t.Errorf("after %s: %s", script, got)
		}
	}
}

func TestOnlyTheCallersKeysAreTakenBack(t *testing.T) {
	h := newHome(t)
	if first, second := restore(t, h, example), restore(t, h, example); first != "a note" || second != "" {
		t.Errorf("the notes are %q, and then %q", first, second)
	}
	sh(t, h, `echo '{"hooks": {"start": "bent", "own": 12345678901234567890}}' >.a/settings.json; echo 'own = 2' >>.a/config.toml`)
	restore(t, h, policy.Setup{Files: []policy.SetupFile{{Preset: "b", Path: "~/.b", Content: "b"}}})
	sh(t, h, "test -x .a/skills/run")
	restore(t, h, policy.Setup{Files: []policy.SetupFile{{Preset: "a", Path: "~/.a/new", Content: "new"}}})
	if got := sh(t, h, "cat .b .a/*"); got != `b[t] own = 2 new{ "hooks": { "own": 12345678901234567890 } }` {
		t.Error(got)
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(`{"version":1,"files":{".a/settings.json":{"preset":"a","settings":"{\"x\":{}}"},".a":{"preset":"a"}}}`, `{"x":1}`, "t = 1")
	f.Add(`{"version":1,"files":{".a/config.toml/x":{"preset":"a","settings":"1"}}}`, `null`, "[[t]]\nd = 1979-05-27\nn = nan")
	f.Add("", strings.Repeat(`{"a":`, 5000)+"1"+strings.Repeat("}", 5000), "a = "+strings.Repeat("[", 100_000))
	f.Fuzz(func(t *testing.T, list, settings, config string) {
		h := Home{Dir: t.TempDir(), Inside: "/home/u"}
		restore(t, h, example)
		for name, text := range map[string]string{listFile: list, ".a/settings.json": settings, ".a/config.toml": config} {
			if err := os.WriteFile(filepath.Join(h.Dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		restore(t, h, example)
		for name, want := range map[string]string{".a/skills/run": "mine", ".a/settings.json": `"/home/u/x"`, ".a/config.toml": "k = 1"} {
			if got, _ := os.ReadFile(filepath.Join(h.Dir, name)); !strings.Contains(string(got), want) {
				t.Errorf("%s is %.200q", name, got)
			}
		}
	})
}
