package cli

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/trust"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/keys"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/local"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/record/seal"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// storedProject is where the project of testdata/v1 was.
const storedProject = "/tmp/example/app"

// openFormat1 works in a copy of testdata/v1.
func openFormat1(t *testing.T) *recordFixture {
	f := &recordFixture{T: t, cwd: t.TempDir()}
	f.check(os.CopyFS(f.cwd, os.DirFS("../../../testdata/v1")))
	t.Setenv("GLASSROOM_HOME", filepath.Join(f.cwd, "state"))
	t.Chdir(f.cwd)
	var err error
	f.st, err = openStore()
	f.check(err)
	return f
}

func (f *recordFixture) read(path string) []byte {
	f.Helper()
	data, err := os.ReadFile(path)
	f.check(err)
	return data
}

// moveProject points a run's layer to a new folder with these files.
func (f *recordFixture) moveProject(run *store.Run, files map[string]string) (project string) {
	project = f.TempDir()
	for name, text := range files {
		f.check(os.MkdirAll(filepath.Dir(filepath.Join(project, name)), 0o755))
		f.check(os.WriteFile(filepath.Join(project, name), []byte(text), 0o644))
		f.check(os.Chmod(filepath.Join(project, name), 0o644))
	}
	path, encode := filepath.Join(run.LayerDir(), "layer.json"), base64.StdEncoding.AppendEncode
	before, after, found := bytes.Cut(f.read(path), encode(nil, []byte(storedProject)))
	if !found {
		f.Fatalf("%s does not name %s", path, storedProject)
	}
	f.check(os.WriteFile(path, slices.Concat(before, encode(nil, []byte(project)), after), 0o600))
	return project
}

func TestRunsOfFormat1Open(t *testing.T) {
	f := openFormat1(t)
	f.expect(true, "inspect applied", "applied (1 changed, 1 deleted)")
	f.expect(true, "why applied", "--allow no.test")
	f.expect(true, "log applied --kind http.request", "GET http://api.test:18473/")
	f.expect(true, "log --public-key", string(f.read("host.pub")))
	f.expect(true, "log applied --verify --key host.pub", "ok: all")
	f.expect(true, "log sealed --verify --identity identity.txt", "ok: all")

	newest, err := f.st.Newest(storedProject, nil)
	f.check(err)
	unapplied, err := f.st.LatestUnapplied(storedProject, 100)
	if newest.Info().Name != "sealed" || !slices.Equal(unapplied, []string{newest.ID}) {
		t.Errorf("the newest run is %+v, and the unapplied ones are %v: %v", newest.Info(), unapplied, err)
	}
}

func TestARunOfFormat1IsAppliedInAnotherFolder(t *testing.T) {
	f := openFormat1(t)
	f.expect(true, "ls", "sealed")
	f.expect(false, "diff sealed --identity identity.txt", "is no longer at "+storedProject)
	run, err := f.st.Resolve("sealed", "")
	f.check(err)
	if run.Info().V != 1 {
		t.Errorf("sealing the run again made it format %d", run.Info().V)
	}

	project := t.TempDir()
	f.check(os.WriteFile(project+"/gone", []byte("mine\n"), 0o644))
	f.check(os.Mkdir(project+"/folder", 0o755))
	t.Chdir(project)
	f.expect(false, "apply sealed --here --identity "+f.cwd+"/identity.txt", "conflict   gone")
	if got := string(f.read("added")) + string(f.read("gone")); got != "new\nmine\n" {
		t.Errorf("the files hold %q", got)
	}
	if f.check(run.Reload()); run.Info().V != 2 || run.Info().Project != project {
		t.Errorf("the run is %+v", run.Info())
	}
}

func TestAJournalOfFormat1IsUndone(t *testing.T) {
	f := openFormat1(t)
	run, err := f.st.Resolve("applied", "")
	f.check(err)
	project := f.moveProject(run, map[string]string{"changed": "new\n"})
	f.expect(true, "undo applied", "")
	if got := string(f.read(project+"/changed")) + string(f.read(project+"/gone")); got != "old\nold\n" {
		t.Errorf("the files hold %q", got)
	}
}

func TestAnEncryptedLayerOfFormat1Opens(t *testing.T) {
	f := openFormat1(t)
	run, err := f.st.Resolve("sealed", "")
	f.check(err)
	identities, err := seal.ReadIdentities([]string{"identity.txt"})
	f.check(err)
	reseal, err := seal.Open(run, identities)
	f.check(err)
	f.moveProject(run, map[string]string{"gone": "old\n", "folder/kept": "old\n"})
	f.check(reseal())
	for _, want := range []string{"b/added", "+new", "gone: you changed it after the run began; the run deleted it", "moved/kept"} {
		f.expect(true, "diff sealed --identity identity.txt", want)
	}
}

func TestAnAcceptanceAndAnImageOfFormat1Open(t *testing.T) {
	f := openFormat1(t)
	f.expect(true, "image ls", "tiny")
	f.expect(true, "image rm tiny", "")

	data := f.read("glassroom.yaml")
	p, err := policy.Parse(data, policy.ParseOptions{Dir: storedProject})
	f.check(err)
	content, err := trust.Describe(storedProject+"/glassroom.yaml", data, p)
	f.check(err)
	f.check(content.Check(f.st.Dir()))
}

func TestAServersStateOfFormat1Opens(t *testing.T) {
	f := openFormat1(t)
	f.expect(true, "template ls --json", `"memory": "1GiB"`)
	key, err := keys.Open(f.st).Find(strings.TrimSpace(string(f.read("api-key.txt"))))
	f.check(err)
	want := keys.DefaultQuota() // for what format 1 did not have
	want.Sandboxes, want.Stored, want.Rate = 10, 100, 200
	if key.Name != "ci" || key.Quota != want {
		t.Errorf("the key is %+v", key)
	}

	config := runner.Config{Store: f.st, Policy: policy.Default(policy.Standard), Notice: func(text string) { t.Error(text) }}
	served, err := local.Open(local.Config{Config: config})
	f.check(err)
	defer served.Close()
	sandboxes, err := served.List(t.Context(), key)
	f.check(err)
	snapshots, err := served.ListSnapshots(t.Context(), key, "")
	f.check(err)
	if len(sandboxes) != 1 || len(snapshots) != 1 {
		t.Fatalf("the key has %d sandboxes and %d snapshots", len(sandboxes), len(snapshots))
	}
	s := sandboxes[0]
	if !s.Paused || s.Timeout != time.Minute || s.Metadata["job"] != "7" || s.Env["A"] != "1" || s.AccessToken == "" || s.TrafficToken == "" ||
		!slices.Equal(s.Egress.DenyOut, []string{"192.0.2.0/24"}) || s.Template.Policy.Limits.Memory != policy.GiB {
		t.Errorf("the sandbox is %+v", s)
	}
	if s := snapshots[0]; s.ID != "ready:default" || s.Template.Start != "true" {
		t.Errorf("the snapshot is %+v", s)
	}

	hostKey, err := snapshot.LoadKey(f.st)
	f.check(err)
	saved, err := snapshot.Open(f.st.Path("server", "paused", s.ID, "state"), hostKey)
	f.check(err)
	files, err := saved.Files()
	f.check(err)
	f.check(files.Close())
}
