package policy

import (
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/hide"
)

// checkHidden takes lists of paths, in which a folder ends in a slash.
func checkHidden(t *testing.T, keys, hidden, visible string) {
	t.Helper()
	w := mustLoad(t, "workspace: {"+keys+"}").Workspace
	hider, err := hide.New(w.Hide, w.Show)
	if err != nil {
		t.Fatal(err)
	}
	for want, paths := range map[bool]string{true: hidden, false: visible} {
		for name := range strings.FieldsSeq(paths) {
			if hider.Hidden(name, strings.HasSuffix(name, "/")) != want {
				t.Errorf("{%s}: %s: want hidden = %t", keys, name, want)
			}
		}
	}
}

func TestHide(t *testing.T) {
	checkHidden(t, "", ".env a/b/.env .env.local prod.env .env/x /.env a/../.env ../x id_rsa k/id_ed25519 tls.key server.pem",
		". / main.go .env.example a/.env.example .environment env id_rsa.pub venv/certifi/cacert.pem fullchain.pem")
	checkHidden(t, `hide: ["secrets/**", /top, "*.{db,sql}", build/, "a/*/c"]`,
		"secrets/ secrets/a/b secrets/.env.example top top/x x/y.db build x/build/y a/b/c/d", "x/secrets/a x/top a/b a/b/b/c")
	checkHidden(t, "hide: .env.example", ".env.example", ".env.sample")
	checkHidden(t, "hide: secrets, show: [.env.test, testdata]", ".env secrets/.env.test secrets/", "a/.env.test a/testdata/k/tls.key")
	checkHidden(t, `hide: secrets, show: ["secrets/*/README"]`, "secrets/key secrets/a/key secrets/a/b/", "secrets/ secrets/a/ secrets/a/README")
}

func TestFile(t *testing.T) {
	rules := mustCompile(t, "workspace: {path: ., mode: readonly}\nfilesystem: {read: [/data, ./out/ro], write: ./out}")
	for name, want := range map[string][2]bool{
		"/srv/app/a": {true, false}, "/srv/app/out/a": {true, true}, "/srv/app/out/ro/a": {true, false}, "/data": {true, false},
		"/srv/app/.env": {}, "/srv/apple": {}, "/data/../etc": {},
	} {
		if got := [2]bool{rules.File(name, false, false).Allowed(), rules.File(name, false, true).Allowed()}; got != want {
			t.Errorf("%s: read and write are %v, want %v", name, got, want)
		}
	}
}

func BenchmarkHidden(b *testing.B) {
	hider, _ := hide.New(defaultHide(), nil)
	for b.Loop() {
		hider.Hidden("node_modules/react-dom/cjs/react-dom.production.js", false)
	}
}
