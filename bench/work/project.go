package main

import (
	"os"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// `go build` compiles the libraries with their vendored dependencies, and links the program.
const (
	libraries  = "./policy"
	program    = "./examples/scripted-model"
	goSettings = "export GOCACHE=$PWD/.cache/go GOTOOLCHAIN=local GOFLAGS='-buildvcs=false -trimpath' CGO_ENABLED=0; "
)

// prepare copies Glassroom's own source, vendors its dependencies, and commits it all.
// The caches in it hold the standard library, compiled, and npm's downloads.
const prepare = `set -e
git ls-files -z | tar --null -cT - | tar -xC "$1"
cd "$1"
go mod vendor
echo '{"private": true}' > package.json
printf '%s\n' .cache node_modules >> .gitignore
npm install --cache .cache/npm --no-audit --no-fund --omit-lockfile-registry-resolved=false @modelcontextprotocol/sdk@1.32.3 typescript@5.9.3
rm -r node_modules
PATH=$(go env GOROOT)/bin:$PATH
` + goSettings + `go build $(go list -deps -f '{{if .Standard}}{{.ImportPath}}{{end}}' ` + libraries + " " + program + `)
git init -q
git add -A
git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm project
git repack -qad
sleep 1 # git doubts a file as new as its index
git status --short
`

// makeProject needs npm's registry, once.
func makeProject(l *kit.Lab, dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return kit.Run(l.Command("", "bash", "-c", prepare, "prepare", dir), "")
}
