package front

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestARecordOpensOnlyWhereItWasSealed(t *testing.T) {
	f := &Front{secret: secret("one")}
	object, err := f.seal(record{Phase: running, About: fleet.About{ID: "a", AccessToken: "the-token"}})
	must(t, err)
	if r, err := f.unseal(object); err != nil || r.About.AccessToken != "the-token" ||
		strings.Contains(string(object.BinaryData[sealedEntry]), "the-token") {
		t.Fatalf("got %+v: %v", r, err)
	}
	for name, spoil := range map[string]func(*Front, *corev1.ConfigMap){
		"another key":     func(f *Front, _ *corev1.ConfigMap) { f.secret = secret("two") },
		"another sandbox": func(_ *Front, o *corev1.ConfigMap) { o.Name = sandboxName("b") },
		"a changed byte":  func(_ *Front, o *corev1.ConfigMap) { o.BinaryData[sealedEntry][20]++ },
		"no data":         func(_ *Front, o *corev1.ConfigMap) { o.BinaryData = nil },
		"a newer version": func(_ *Front, o *corev1.ConfigMap) { o.Labels[cluster.VersionLabel] = "2" },
	} {
		f, object := &Front{secret: f.secret}, object.DeepCopy()
		spoil(f, object)
		if r, err := f.unseal(object); r.exists() || err == nil || !strings.Contains(err.Error(), "is damaged, of a newer Glassroom") {
			t.Errorf("%s: got %+v: %v", name, r, err)
		}
	}
}

func TestSettings(t *testing.T) {
	for text, refused := range map[string]string{
		"version: 1\nwarm_life: 5m\ntemplates: {web: {image: a, warm: 3}}": "",
		"":                          "version: 1",
		"version: 2":                "version: 1",
		"version: 1\nwarm_life: 1s": "at least 10s",
		"version: 1\ntemplates: {web: {policy: a}}": "field policy not found",
		"version: 1\ntemplates: {a/b: {}}":          `template "a/b"`,
		"version: 1\ntemplates: {web: {warm: -1}}":  "from 0 to 1000",
	} {
		err := viewSettings(&corev1.ConfigMap{Data: map[string]string{wire.PolicyFile: "version: 1", settingsFile: text}}).err
		if (err == nil) != (refused == "") || err != nil && !strings.Contains(err.Error(), refused) {
			t.Errorf("%q: got %v, want %q", text, err, refused)
		}
	}
}

func TestAFrontFollowsNoLinkOfAPod(t *testing.T) {
	v := volume(t.TempDir())
	must(t, v.prepare(), v.open("honest"), v.open("hostile"), v.open("next"))
	memory := snapshot.MemoryNames()
	state := v.path(cluster.PodsFolder, "honest", wire.PausedFolder)
	must(t, os.Mkdir(state, 0o700), os.WriteFile(v.path(cluster.PodsFolder, "honest", wire.RecordPrefix+".jsonl"), nil, 0o600))
	for _, name := range append(memory[:], snapshot.ManifestName, snapshot.FilesName) {
		must(t, os.WriteFile(filepath.Join(state, name), []byte("theirs"), 0o600))
	}
	for range 2 { // as two fronts would
		if found, err := v.collect("honest", wire.PausedFolder, "honest"); !found || err != nil {
			t.Fatalf("a saved state was not collected: %v", err)
		}
	}

	theirs := v.path(savedFolder, "honest")
	for _, name := range []string{wire.PausedFolder, wire.RestoreFolder, wire.RecordPrefix + ".jsonl"} {
		must(t, os.Symlink(theirs, v.path(cluster.PodsFolder, "hostile", name)))
	}
	if found, _ := v.collect("hostile", wire.PausedFolder, "hostile"); found {
		t.Error("a link was taken for a saved state")
	}
	if err := v.linkInto("honest", "hostile"); err == nil {
		t.Error("a state was linked through a link")
	}
	must(t, v.discard("hostile"), v.clear("hostile"), v.clear("honest"), v.linkInto("honest", "next"))
	lent, err := os.ReadFile(v.path(cluster.PodsFolder, "next", wire.RestoreFolder, snapshot.FilesName))
	records, _ := filepath.Glob(v.path(recordsFolder, "*"))
	if string(lent) != "theirs" || len(records) != 1 || filepath.Base(records[0]) != "honest.jsonl" {
		t.Errorf("the state has %q (%v), and the records are %q", lent, err, records)
	}
}

func TestOldRecordsExpire(t *testing.T) {
	v := volume(t.TempDir())
	old, young := v.path(recordsFolder, "old"), v.path(recordsFolder, "young")
	must(t, v.prepare(), os.WriteFile(old, nil, 0o600), os.WriteFile(young, nil, 0o600),
		os.Chtimes(old, time.Time{}, time.Now().Add(-2*time.Hour)), v.expireRecords(time.Hour))
	if left, _ := filepath.Glob(v.path(recordsFolder, "*")); len(left) != 1 || left[0] != young {
		t.Errorf("left %q", left)
	}
}

func TestARecordOfFormat1Opens(t *testing.T) {
	data, err := os.ReadFile("../../../../testdata/v1/sandbox-configmap.json")
	var object corev1.ConfigMap
	must(t, err, json.Unmarshal(data, &object))
	r, err := (&Front{secret: secret("one")}).unseal(&object)
	if err != nil || r.Phase != paused || r.About.Env["A"] != "1" || r.Saved != "folder" || r.Lineage != "lineage" ||
		r.StoreTicket != "ticket" {
		t.Errorf("got %+v: %v", r, err)
	}
}
