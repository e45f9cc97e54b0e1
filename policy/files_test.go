package policy

import (
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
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
			if hider.Class(name, strings.HasSuffix(name, "/")) >= hide.Secret != want {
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

func TestHideAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]string{
		"hide: a, b": "one pattern or several", "hide: a b": "one pattern or several", "hide:\n    a\n    b": "one pattern or several",
		"hide: >\n    a\n    b": "one pattern or several", "show:\n    - a;b": "one pattern or several", "hide:\n    -secrets": "starts with a dash",
		`hide: secrets\a`: "separate folders with /", `hide: ['secrets\*.txt']`: "separate folders with /",
	} {
		if _, err := load("workspace:\n  " + text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	for text, want := range map[string][]string{
		"hide: |\n    # private\n    a\n\n    b/c": {"a", "b/c"}, `hide: ["My Notes", '-x', 'a\[1]']`: {"My Notes", "-x", `a\[1]`},
		"hide: a.{db,sql}": {"a.{db,sql}"},
	} {
		if got := mustLoad(t, "workspace:\n  "+text).Workspace.Hide; !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestFile(t *testing.T) {
	rules := mustCompile(t, "workspace: {path: ., mode: readonly}\nfilesystem: {read: [/data, ./out/ro], write: ./out}")
	for name, want := range map[string][2]bool{
		"/srv/app/a": {true, false}, "/srv/app/out/a": {true, true}, "/srv/app/out/ro/a": {true, false}, "/data": {true, false},
		"/srv/app/.env": {}, "/data/.aws/credentials": {}, "/data/.npmrc": {true, false}, "/srv/apple": {}, "/data/../etc": {},
	} {
		if got := [2]bool{rules.File(name, false, false).Allowed(), rules.File(name, false, true).Allowed()}; got != want {
			t.Errorf("%s: read and write are %v, want %v", name, got, want)
		}
	}
}

func BenchmarkHidden(b *testing.B) {
	hider, _ := hide.New(nil, nil)
	for b.Loop() {
		hider.Class("packages/react-dom/cjs/react-dom.production.js", false)
	}
}
