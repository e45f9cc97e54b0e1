//go:build integration

package e2e

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha1"
	"fmt"
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// toolsEach is sandboxtest.Each for tests that take seconds each.
func toolsEach(t *testing.T, test func(*sandboxtest.Host)) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.T.Parallel()
		test(h)
	})
}

func TestToolsGoTest(t *testing.T) {
	// Each sandbox compiles the standard library anew, so the module is small, and there is one user.
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.T.Parallel()
		h.Write("go.mod", "module example.test/plain\n\ngo 1.24\n")
		for _, name := range []string{"plain.go", "plain_test.go"} {
			source, err := os.ReadFile("../internal/base/plain/" + name)
			h.Must(err)
			h.Write(name, string(source))
		}
		h.Sh("go test -v -vet=off -gcflags='all=-N -l' .").OK().Says("--- PASS: TestEscaping")
	})
}

// toolsNPMPackage is a registry that has the package double.
func toolsNPMPackage(t *testing.T) http.Handler {
	var tarball bytes.Buffer
	packer := gzip.NewWriter(&tarball)
	_, err := packer.Write(imagetest.Tar(t,
		imagetest.File("package/package.json", `{"name": "double", "version": "1.0.0", "bin": {"double": "cli.js"}}`),
		imagetest.File("package/index.js", "module.exports = n => 2 * n"),
		imagetest.File("package/cli.js", "#!/usr/bin/env node\nconsole.log('twice is', require('./index.js')(process.argv[2]))")))
	imagetest.Check(t, cmp.Or(err, packer.Close()))
	mux := http.NewServeMux()
	mux.HandleFunc("GET /double", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"name": "double", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "double", "version": "1.0.0",
			"bin": {"double": "cli.js"}, "dist": {"tarball": "http://%s/double/-/double-1.0.0.tgz", "shasum": "%x"}}}}`,
			r.Host, sha1.Sum(tarball.Bytes()))
	})
	mux.HandleFunc("GET /double/-/double-1.0.0.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball.Bytes()) })
	return mux
}

func TestToolsNPM(t *testing.T) {
	registry := httptest.NewServer(toolsNPMPackage(t))
	t.Cleanup(registry.Close)
	toolsEach(t, func(h *sandboxtest.Host) {
		h.Write(h.Home+"/.npmrc", "registry="+registry.URL+"\n")
		h.Write("package.json", `{"dependencies": {"double": "^1.0.0"}, "scripts": {"test": "node --test && double 21"}}`)
		h.Write("double.test.js", "require('node:test')('doubles', () => require('assert').equal(require('double')(2), 4))")
		h.Sh("npm install && npm test", "--use", "npm").OK().Says("pass 1", "twice is 42")
		h.Recorded(audit.HTTPRequest, audit.Allowed, "double-1.0.0.tgz")
	})
}

func TestToolsPythonVenv(t *testing.T) {
	toolsEach(t, func(h *sandboxtest.Host) {
		h.Write("work.py", `import multiprocessing as mp, sys
if __name__ == "__main__":
    for method in "fork", "spawn", "forkserver":
        with mp.get_context(method).Pool(2) as pool, mp.Lock():
            print(sum(pool.map(abs, [-1, -2, -3])), end=" ")
    print(sys.prefix)
`)
		h.Sh("python3 -m venv .venv && test -x .venv/bin/pip && .venv/bin/python work.py").OK().Prints("6 6 6 " + h.Path(".venv"))
	})
}

func TestToolsGitCommit(t *testing.T) {
	toolsEach(t, func(h *sandboxtest.Host) {
		h.Write(h.Home+"/.gitconfig", "[user]\nname = Test User\n[include]\npath = work\n[http]\nextraHeader = hush\n")
		h.Write(h.Home+"/work", "[user]\nemail = user@example.test\n")
		h.HostSh("git init -q && git commit -q --allow-empty -m first")
		h.Sh("echo 1 > a && git add a && git commit -qm second && git log -1 --format='%s %an %ae' && git config -l").OK().
			Says("second Test User user@example.test").Omits("hush")
	})
}

func TestToolsC(t *testing.T) {
	toolsEach(t, func(h *sandboxtest.Host) {
		h.Write("root.c", "#include <math.h>\n#include <stdio.h>\nint main(int n, char **v) { printf(\"%g\", sqrt(n * 49)); }\n")
		h.Sh("cc -o root root.c -lm && ./root").OK().Prints("7")
	})
}

func TestToolsCargo(t *testing.T) {
	toolsEach(t, func(h *sandboxtest.Host) {
		// The test's home is not the one where any rustup on PATH keeps its toolchains.
		h.Env = append(h.Env, "RUSTUP_HOME="+cmp.Or(os.Getenv("RUSTUP_HOME"), os.Getenv("HOME")+"/.rustup"))
		h.Write("Cargo.toml", "[package]\nname = \"answer\"\nversion = \"0.1.0\"\nedition = \"2021\"\n")
		h.Write("src/main.rs", `fn main() { println!("{}", 6 * 7); }`)
		h.Sh("cargo build && target/debug/answer").OK().Prints("42")
	})
}

func TestToolsJava(t *testing.T) {
	toolsEach(t, func(h *sandboxtest.Host) {
		h.Write("Main.java", `class Main { public static void main(String[] a) throws Exception {
			System.out.println(javax.net.ssl.SSLContext.getDefault().getProtocol() + " " + System.getProperty("user.home")
				+ " " + java.net.InetAddress.getLocalHost().getHostName());
		} }`)
		h.Sh("javac Main.java && java Main").OK().Prints("Default " + h.Home + " glassroom")
	})
}

func TestToolsChromium(t *testing.T) {
	toolsEach(t, func(h *sandboxtest.Host) {
		h.Write("page.html", `<body style="background: #00f; color: #f00; font: bold 80px sans-serif; margin: 0">MMM`)
		// Chromium's own sandbox needs user namespaces, which a container refuses.
		flag := map[string]string{"container": "--no-sandbox"}[h.Kind]
		result := h.Sh(`chromium ` + flag + ` --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
			--disable-component-update --disable-sync --window-size=600,400 --screenshot=shot.png page.html >&2 && cat shot.png`).OK()
		shot, err := png.Decode(strings.NewReader(result.Stdout))
		h.Must(err)
		var red, blue int
		for x := range 300 {
			r, _, b, _ := shot.At(x, 50).RGBA()
			red, blue = red+int(r/0xffff), blue+int(b/0xffff)
		}
		if red < 20 || blue < 20 {
			h.T.Errorf("a row of the screenshot has %d pixels of text and %d of background", red, blue)
		}
	})
}

// Vim waits for ever if a millisecond passes between two readings of the clock,
// which on a busy machine is likely once they are system calls.
func TestToolsReadTheClockAsOnTheHost(t *testing.T) {
	const script = "strace -qq -e trace=clock_gettime,gettimeofday,write date 2>&1 >/dev/null | cut -d'(' -f1"
	toolsEach(t, func(h *sandboxtest.Host) {
		inside, host := h.Sh(script).OK().Says("write").Stdout, h.HostSh(script)
		if len(inside) > len(host) {
			h.T.Errorf("date made the calls %q, and on the host %q", inside, host)
		}
	})
}

func TestToolsBashAndVim(t *testing.T) {
	toolsEach(t, func(h *sandboxtest.Host) {
		terminal, inner, err := pty.Open()
		h.Must(err)
		defer terminal.Close()
		h.Must(pty.Setsize(terminal, &pty.Winsize{Rows: 24, Cols: 100}))
		cmd := h.CLI("run", "--", "bash")
		cmd.Stdin, cmd.Stdout, cmd.Stderr = inner, inner, inner
		cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
		job := h.Start(cmd)
		h.Must(inner.Close())
		go func() { _, _ = io.Copy(job.Stdout, terminal) }()
		job.Await("@glassroom:")
		for _, step := range []struct{ keys, shows string }{
			{"vim note.txt\r", "[New]"},
			{"ihello", "INSERT"},
			{"\x03", "1,5"},     // Ctrl-C leaves insert mode, and drops what was typed ahead
			{"\x1a", "Stopped"}, // Ctrl-Z suspends
			{"fg; echo vim ended $?\r", "hello"},
			{":wq\r", "vim ended 0"},
			{"tr a-z A-Z < note.t\t\r", "HELLO"},
		} {
			seen := len(job.Stdout.String())
			_, err := terminal.WriteString(step.keys)
			h.Must(err)
			if !sandboxtest.Eventually(func() bool { return strings.Contains(job.Stdout.String()[seen:], step.shows) }) {
				h.T.Fatalf("after %q the terminal never showed %q: %q", step.keys, step.shows, job.Stdout.String()[seen:])
			}
		}
		_, err = terminal.WriteString("exit 3\r")
		h.Must(err)
		job.Wait().Exits(3)
	})
}
