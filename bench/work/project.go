package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// `go build` compiles the libraries with their vendored dependencies, and links the program.
const (
	libraries  = "./policy"
	program    = "./examples/scripted-model"
	goSettings = "export GOCACHE=$PWD/.cache/go GOTOOLCHAIN=local GOFLAGS='-buildvcs=false -trimpath' CGO_ENABLED=0; "
)

// prepare copies Glassroom's own source, vendors its dependencies, adds the source of Go's standard library
// without the keys of its tests, which the default policy would hide, and commits it all.
// The caches in it hold the standard library, compiled, and npm's downloads.
const prepare = `set -e
git ls-files -z | tar --null -cT - | tar -xC "$1"
cd "$1"
go mod vendor
mkdir _go
tar -cC "$(go env GOROOT)/src" --mode=u+w --exclude=./cmd --exclude='*.pem' --exclude='*.key' . | tar -xC _go --no-same-owner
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

// leastFiles is the number of tracked files that a project must exceed for the targets to apply.
const leastFiles = 10_000

// checkProject counts the project's files, and makes one that was kept behave as a new one.
func checkProject(l *kit.Lab, dir string) error {
	listed, err := l.Command(dir, "git", "ls-files", "-z").Output()
	if err != nil {
		return fmt.Errorf("listing the files of %s: %w", dir, err)
	}
	files := strings.Count(string(listed), "\x00")
	if files <= leastFiles {
		return fmt.Errorf("%s tracks %d files, and the targets are for over %d; name a new folder with -project", dir, files, leastFiles)
	}
	fmt.Printf("The project tracks %d files.\n\n", files)
	// Go stamps each cached file that it uses if the stamp is an hour old, and only the first turn on the host would pay.
	return kit.Run(l.Command(dir, "sh", "-c", "find .cache/go -type f -exec touch {} + && "+refreshIndex), "")
}

// refreshIndex gives git's index the host's inode numbers and owners, which git in a sandbox may have replaced with its own.
const refreshIndex = "git update-index -q --refresh"

// noteCaches and restoreProject undo a turn that writes to the project itself. Their argument is a file for the list.
const (
	noteCaches     = `find .cache -type f | sort > "$1"`
	restoreProject = `rm -rf node_modules && find .cache -type f | sort | comm -13 "$1" - | xargs -rd '\n' rm && ` + refreshIndex
)
