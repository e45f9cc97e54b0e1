//go:build integration

package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// cacheRegistry has a package for each tool, and counts their downloads.
func cacheRegistry(t *testing.T, downloads *atomic.Int64) (address string) {
	mux := http.NewServeMux()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if slices.Contains([]string{".zip", ".tgz", ".whl", ".crate", ".pom"}, path.Ext(r.URL.Path)) {
			downloads.Add(1)
			w.Header().Set("Cache-Control", "max-age=3600, immutable")
			w.Header().Set("ETag", `"1"`)
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	file := func(name, content string) {
		mux.HandleFunc(name, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, content) })
	}
	serveNetworkRegistries(mux)
	mux.Handle("/", toolsNPMPackage(t))

	var module, crate bytes.Buffer
	zipped := zip.NewWriter(&module)
	entry, _ := zipped.Create("example.com/lib@v1.0.0/lib.go")
	fmt.Fprint(entry, "package lib")
	zipped.Close()
	file("/go/example.com/lib/@v/v1.0.0.zip", module.String())
	file("/go/example.com/lib/@v/v1.0.0.mod", "module example.com/lib")
	file("/go/example.com/lib/@v/v1.0.0.info", `{"Version": "v1.0.0"}`)

	packed := gzip.NewWriter(&crate)
	archive := tar.NewWriter(packed)
	for name, content := range map[string]string{"Cargo.toml": "[package]\nname = 'demo'\nversion = '1.0.0'\n", "src/lib.rs": ""} {
		_ = archive.WriteHeader(&tar.Header{Name: "demo-1.0.0/" + name, Mode: 0o644, Size: int64(len(content))})
		fmt.Fprint(archive, content)
	}
	archive.Close()
	packed.Close()
	file("/rust/config.json", `{"dl": "`+server.URL+`/rust/{crate}.crate"}`)
	file("/rust/de/mo/demo", fmt.Sprintf(`{"name":"demo","vers":"1.0.0","deps":[],"features":{},"cksum":"%x"}`, sha256.Sum256(crate.Bytes())))
	file("/rust/demo.crate", crate.String())

	file("/maven/test/parent/1/parent-1.pom", `<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>
		<artifactId>parent</artifactId><version>1</version><packaging>pom</packaging></project>`)
	return server.URL
}

func TestCacheSparesEachToolItsDownloads(t *testing.T) {
	var downloads atomic.Int64
	address := cacheRegistry(t, &downloads)
	const npmProject = `echo '{"dependencies": {"double": "1.0.0"}}' > package.json; `
	for i, c := range []struct{ tool, script string }{
		{"go", `printf 'module app\nrequire example.com/lib v1.0.0\n' > go.mod; echo 'package app; import _ "example.com/lib"' > app.go
			GOPROXY=$R/go GOSUMDB=off go build -mod=mod -v 2> compiled
			if test $1 = first; then grep -x app compiled; else test ! -s compiled; go clean -cache -modcache; fi`},
		{"npm", npmProject + `npm install --no-audit --registry $R; node_modules/.bin/double 2
			test $1 = first || npm cache clean --force`},
		{"pnpm", npmProject + `pnpm install --registry $R && node_modules/.bin/double 2`},
		{"pip", `python3 -m pip download --trusted-host 127.0.0.1 -i $R/simple demo && ls demo*.whl`},
		{"uv", `uv pip install -i $R/simple --target lib demo && python3 lib/demo.py`},
		{"cargo", `export CARGO_REGISTRIES_LAB_INDEX=sparse+$R/rust/
			cargo init --vcs none --name app && echo 'demo = {version = "1", registry = "lab"}' >> Cargo.toml && cargo fetch`},
		{"maven", `echo "<settings><mirrors><mirror><id>lab</id><mirrorOf>*</mirrorOf><url>$R/maven</url></mirror></mirrors></settings>" > s.xml
			echo '<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId><parent><groupId>test</groupId>
			<artifactId>parent</artifactId><version>1</version><relativePath/></parent></project>' > pom.xml; mvn -B -s s.xml validate`},
	} {
		t.Run(c.tool, func(t *testing.T) {
			// The places are the same on every kind, so the tools take them in turn.
			h := sandboxtest.New(t, sandboxtest.Kinds[i%len(sandboxtest.Kinds)], presetAsRoot)
			// The test's home is not the one where any rustup on PATH keeps its toolchains.
			h.Env = append(h.Env, "RUSTUP_HOME="+cmp.Or(os.Getenv("RUSTUP_HOME"), os.Getenv("HOME")+"/.rustup"))
			for _, turn := range []string{"first", "second"} {
				downloads.Store(0)
				result := h.Glassroom("run", "--cache", "--forward", address[strings.LastIndex(address, ":")+1:], "-e", "R="+address,
					"--", "sh", "-ec", c.script, "sh", turn).OK()
				if n := downloads.Load(); n > 0 != (turn == "first") {
					t.Fatalf("the %s run made %d downloads: %s", turn, n, result)
				}
			}
		})
	}
}
