package workspace

import (
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func TestOnlyBulkFolds(t *testing.T) {
	const (
		site    = ".venv/lib/python3/site-packages/"
		project = helpers + `printf 'build/\n/dist*\n!/dist-own\ndata\nvendor\n' > .gitignore; put data/results.csv; put build/notes.txt; put dist/app.js
			put node_modules/p/package.json {}; put node_modules/p/index.js; put ` + site + "m/__init__.py; put .venv/pyvenv.cfg"
	)
	// A name that ends in "!" is flagged.
	for name, c := range map[string]struct{ inside, shown string }{
		"by the project's rules": {"echo out >> .gitignore; put out/f; put x/build/y/f; put dist/f; put dist-own/f", ".gitignore dist-own/f out/f"},
		"ignored data":           {"put data/new; put data/results.csv", "data/new data/results.csv"},
		"user's files in output": {"rm -r build; put dist/app.js", "build/notes.txt dist/app.js"},
		"installed":              {"put node_modules/q/index.js; put node_modules/@s/r/a; put vendor/x/a.go; put " + site + "n/a.py", ""},
		"upgraded":               {"echo '{\"version\":2}' > node_modules/p/package.json; put node_modules/p/index.js", ""},
		"removed":                {"rm -r node_modules .venv", ""},
		"patched":                {"put node_modules/p/index.js; put node_modules/p/new.js; put " + site + "m/__init__.py", site + "m/__init__.py node_modules/p/index.js node_modules/p/new.js"},
		"runs by itself":         {"put " + site + "a.pth; put " + site + "sitecustomize.py; put .venv/bin/activate; put build/conftest.py", ".venv/bin/activate! " + site + "a.pth! " + site + "sitecustomize.py! build/conftest.py!"},
		"shadows a package":      {"put src/node_modules/p/index.js; put node_modules/p.js; put build/__init__.py", "build/__init__.py! node_modules/p.js! src/node_modules/p/index.js!"},
		"with a manifest":        {"put a/package.json {}; put a/node_modules/p/f; put a/node_modules/q/f", "a/node_modules/p/f! a/package.json"},
		"asked for":              {`put a/package.json '{"dependencies":{"p":"2"}}'; put a/node_modules/p/f`, "a/package.json"},
		"shadows a command":      {"put node_modules/.bin/git; put node_modules/.bin/own-tool; put .venv/bin/ls", ".venv/bin/ls! node_modules/.bin/git!"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, project)
			var shown []string
			for _, c := range f.review(f.runWithBases(helpers + c.inside)).Changes {
				if c.Folded == "" && !c.Implied {
					shown = append(shown, c.Path+strings.Repeat("!", min(len(c.Flag), 1)))
				}
			}
			if got := strings.Join(shown, " "); got != c.shown {
				t.Errorf("shown: %s\nwant:  %s", got, c.shown)
			}
		})
	}
}

func TestALargeRebuildFolds(t *testing.T) {
	f := newFixture(t, "echo dist > .gitignore; mkdir dist; for n in $(seq 30); do : > dist/$n.js; done; : > dist/notes.txt")
	for _, c := range f.review(f.runWithBases("rm dist/*")).Changes {
		if (c.Folded == "") != (c.Path == "dist/notes.txt") {
			t.Errorf("%s is folded into %q", c.Path, c.Folded)
		}
	}
}

func TestCompiledCachesAreNoChange(t *testing.T) {
	const project = helpers + "put pkg/m.py; put pkg/__pycache__/m.cpython-311.pyc old"
	for _, script := range []string{
		"put pkg/__pycache__/m.cpython-311.pyc; put __pycache__/n.cpython-311.pyc", "rm -r pkg/__pycache__",
		"put .pytest_cache/v/x; put node_modules/.cache/babel/x",
	} {
		f := newFixture(t, project)
		f.expectState(f.runWithBases(helpers+script), store.NoChanges)
	}
	f := newFixture(t, project)
	f.apply(f.runWithBases(helpers+"mv pkg new; put new/__pycache__/notes; put old.pyc"), ApplyOptions{})
	f.expect("find . -mindepth 1 | sort | xargs", "./new ./new/__pycache__ ./new/__pycache__/notes ./new/m.py ./old.pyc")
}
