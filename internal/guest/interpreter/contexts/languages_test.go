//go:build integration

package contexts_test

import (
	"bytes"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/glassroom-sandbox/glassroom/internal/guest/interpreter/contexts"
)

var pythonSteps = []step{
	{code: ""},
	{code: "x = 20\nx + 1", text: "21"},
	{code: "x * 2;"},
	{code: "import os, sys, subprocess, time\nprint('é', end=''); print('e', file=sys.stderr)", stdout: "é", stderr: "e\n"},
	{code: "print(1); os.system('echo 2; cat'); print(3)", stdout: "1\n2\n3\n"},
	{code: "_ = os.write(1, b'\\xff\\x1e')", stdout: "\uFFFD\x1e"},
	{code: "def f():\n  return 1 / 0\nf()", failure: "ZeroDivisionError", value: "division by zero", traceback: "return 1 / 0"},
	{code: "def (", failure: "SyntaxError", traceback: "def ("},
	{code: "if x:\n  !echo \"it's\" \\\n a shell\n'''\n!kept'''", stdout: "it's a shell\n", text: `'\n!kept'`},
	{code: "(7\n% 4)", text: "3"},
	{code: "\n  y = 2\n  y", text: "2"},
	{code: "input()", failure: "EOFError"},
	{code: "exit(3)", failure: "SystemExit", value: "3"},
	{code: "os.environ['A'], os.environ['HOME']", env: map[string]string{"A": "a b", "HOME": "/h"}, text: "('a b', '/h')"},
	{code: "'A' in os.environ, os.environ['HOME'] == '/h'", text: "(False, False)"},
	{code: "import asyncio\nawait asyncio.sleep(0, 5)", text: "5"},
	{code: "async def g(): return 6\nasyncio.run(g())", text: "6"},
	{code: "import pickle\nclass P: pass\ntype(pickle.loads(pickle.dumps(P()))) is P", text: "True"},
	{code: "open('mine.py', 'w').write('y = 7')\nimport mine\nmine.y", text: "7"},
	{code: "pid = os.fork()\nif pid: os.waitpid(pid, 0)"},
	{code: "'z' * 100_000", text: "'" + strings.Repeat("z", 100_000) + "'"},
	{code: "'z' * (17 << 20)", stderr: "a result of over 16 MiB is left out"},
	{code: "print('now')\nwhile True: pass", stdout: "now\n", failure: "KeyboardInterrupt"},
	{code: "print('now'); subprocess.run(['sleep', '100'])", stdout: "now\n", failure: "KeyboardInterrupt"},
	{code: "os.close(1); x", text: "20"},
	{code: "os._exit(9)", failure: Died},
	{code: "x", failure: "NameError"},
}

const richObject = `
class Rich:
    def __repr__(self): return "rich"
    def _repr_html_(self): return "<b>rich</b>"
    def _repr_png_(self): return b"\x89PNG"
    def _repr_mimebundle_(self, **_): return {"application/x-own": {"a": 1}}
display(Rich())
{"n": float("nan"), 1: (2,)}`

func checkPython(t *testing.T, s session) {
	s.steps(pythonSteps...)
	got := s.execute(Request{Code: richObject})
	if len(got.Results) != 2 {
		t.Fatalf("got %+v, %+v", got, got.Failure)
	}
	if r := got.Results[0]; r.Main || r.Text != "rich" || r.HTML != "<b>rich</b>" || string(r.PNG) != "\x89PNG" || string(r.Extra) != `{"application/x-own": {"a": 1}}` {
		t.Errorf("displayed %+v", r)
	}
	if r := got.Results[1]; !r.Main || string(r.JSON) != `{"n": null, "1": [2]}` {
		t.Errorf("returned %+v", r)
	}
}

func checkScience(t *testing.T, s session) {
	const picture = "from PIL import Image; i = Image.new('RGB', (2, 2))\n"
	for code, want := range map[string]int{
		"plt.plot([1, 2]); plt.show()":                     1,
		"plt.plot([1, 2]);":                                1,
		"f = plt.figure(); f.gca().plot(1)\nf":             1,
		"plt.subplots(); plt.subplots();":                  2,
		"plt.plot([1]); plt.close()":                       0,
		"f, _ = plt.subplots(); f.show(); None":            1,
		"plt.plot([1]); plt.savefig('f.png'); plt.show()":  1,
		picture + "i.show()":                               1,
		picture + "i.convert('CMYK').save('i.jpg')":        1,
		picture + "import io; i.save(io.BytesIO(), 'PNG')": 0,
		picture + "for _ in range(30): i.save('i.png')":    20,
	} {
		got, images := s.execute(Request{Code: "import matplotlib.pyplot as plt\n" + code}), 0
		for _, result := range got.Results {
			if bytes.HasPrefix(result.PNG, []byte("\x89PNG\r\n")) {
				images++
			}
		}
		if images != want || got.Failure != nil {
			t.Errorf("%s: %d images, want %d; %+v, %s", code, images, want, got.Failure, got.Stderr)
		}
	}
	got := s.execute(Request{Code: "import pandas as pd\npd.DataFrame({'a': [1, 2], 'b': [0.5, None], 'c': pd.to_datetime(['2020-01-02', None])})"})
	if len(got.Results) != 1 || !strings.Contains(got.Results[0].HTML, "<table") ||
		string(got.Results[0].Data) != `{"a": [1, 2], "b": [0.5, null], "c": ["2020-01-02 00:00:00", null]}` {
		t.Errorf("got %+v, %+v", got.Results, got.Failure)
	}
}

// sciencePath is a PATH whose python3 has IPython, matplotlib and pandas.
func sciencePath(t *testing.T) string {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if found, _ := filepath.Glob(dir + "/../lib/python3*/site-packages/pandas"); len(found) > 0 {
			if _, err := exec.LookPath(dir + "/ipython"); err == nil {
				return "PATH=" + dir + ":/usr/bin:/bin"
			}
		}
	}
	t.Fatal("no Python on PATH has IPython and pandas; see .ci/needs/interpreter.txt")
	return ""
}

func TestPlainPython(t *testing.T) {
	t.Parallel()
	s := open(t, Python, Config{Start: startLocal(sciencePath(t), "GLASSROOM_IPYTHON=0")})
	checkPython(t, s)
	s.steps(step{code: "%time 1", failure: "UsageError"}, step{code: "x = (1\n%", failure: "SyntaxError"})
	checkScience(t, s)
	checkCharts(t, s)
}

func TestIPython(t *testing.T) {
	t.Parallel()
	s := open(t, Python, Config{Start: startLocal(sciencePath(t))})
	checkPython(t, s)
	s.steps(
		step{code: "!echo shell", stdout: "shell\n"},
		step{code: "%%bash\necho cell", stdout: "cell\n"},
		step{code: "%nothing", failure: "UsageError"},
	)
	checkScience(t, s)
	s.steps(step{code: "%matplotlib inline"})
	if got := s.execute(Request{Code: "plt.plot([1, 2]);"}); len(got.Results) != 1 || len(got.Results[0].PNG) == 0 || got.Results[0].Chart == nil {
		t.Errorf("inline: %+v, %+v", got, got.Failure)
	}
}

func TestJavaScript(t *testing.T) {
	t.Parallel()
	s := open(t, JavaScript, Config{})
	s.steps(
		step{code: ""},
		step{code: "const x = 1; x", text: "1"},
		step{code: "const x = await Promise.resolve(20); x + 1", text: "21"},
		step{code: "new Promise(done => setTimeout(done, 10, 2n))", text: "2n"},
		step{code: "null", text: "null"},
		step{code: "console.log('é'); console.error('e')", stdout: "é\n", stderr: "e\n"},
		step{code: "console.log('z'.repeat(1 << 20))", stdout: strings.Repeat("z", 1<<20) + "\n"},
		step{code: "void require('child_process').execSync('echo child; cat', {stdio: 'inherit'})", stdout: "child\n"},
		step{code: "(await import('node:path')).sep", text: "'/'"},
		step{code: "import p, {\n sep as s } from 'node:path'; import * as o from \"os\"\nimport 'fs'\np.sep + s + o.EOL", text: `'//\n'`},
		step{code: "import fs from 'fs'\nconsole.log(`\nimport a from 'b'`, 'import(c)')", stdout: "\nimport a from 'b' import(c)\n"},
		step{code: "fs.writeFileSync('m.mjs', 'export default 7'); (await import('./m.mjs')).default", text: "7"},
		step{code: "function f() { throw new TypeError('bad') }\nf()", failure: "TypeError", value: "bad", traceback: "at f (cell-"},
		step{code: "throw 5", failure: "Error", value: "5"},
		step{code: "await Promise.reject(new RangeError('r'))", failure: "RangeError", value: "r"},
		step{code: "function (", failure: "SyntaxError"},
		step{code: "void Promise.reject(new Error('stray'))", stderr: "stray"},
		step{code: "process.env.A", env: map[string]string{"A": "a b"}, text: "'a b'"},
		step{code: "process.env.A"},
		step{code: "console.log('now'); while (true) {}", stdout: "now\n", failure: "Interrupted"},
		step{code: "console.log('now'); await new Promise(() => {})", stdout: "now\n", failure: "Interrupted"},
		step{code: "await new Promise(done => setTimeout(done, 1, 3))", text: "3"},
		step{code: "const process = 1, JSON = 2; x", text: "20"},
		step{code: "globalThis.process.exit(9)", failure: Died},
		step{code: "x", failure: "ReferenceError"},
	)
	if got := s.execute(Request{Code: "({a: [1]})"}); len(got.Results) != 1 || string(got.Results[0].JSON) != `{"a":[1]}` {
		t.Errorf("got %+v", got)
	}
}

func TestR(t *testing.T) {
	t.Parallel()
	s := open(t, R, Config{Start: startLocal("LC_ALL=C.UTF-8")})
	s.steps(
		step{code: ""},
		step{code: "x <- 20\nx + 1", text: "[1] 21"},
		step{code: `cat("é\n"); message("e"); system("echo child; cat")`, stdout: "é\nchild\n", stderr: "e\n"},
		step{code: `c('a"b', "é\\")`, text: `[1] "a\"b" "é\\" `},
		step{code: "data.frame(a = 1:2)", text: "  a\n1 1\n2 2"},
		step{code: `print.own <- function(x) cat("mine"); structure(1, class = "own")`, text: "mine"},
		step{code: `strrep("é", 9000)`, text: `[1] "` + strings.Repeat("é", 9000) + `"`},
		step{code: "f <- function() stop('bad')\nf()", failure: "simpleError", value: "bad", traceback: "f()\nstop("},
		step{code: "f(", failure: "simpleError"},
		step{code: "warning('careful')", stderr: "careful"},
		step{code: `Sys.getenv("A")`, env: map[string]string{"A": "a=b", "HOME": "/h"}, text: `[1] "a=b"`},
		step{code: `c(Sys.getenv("A", "none") == "none", Sys.getenv("HOME") != "/h")`, text: "[1] TRUE TRUE"},
		step{code: `cat("now\n"); repeat {}`, stdout: "now\n", failure: "Interrupted"},
		step{code: `cat("now\n"); Sys.sleep(100)`, stdout: "now\n", failure: "Interrupted"},
		step{code: "paste0 <- send <- 1; x", text: "[1] 20"},
		step{code: "rm(list = ls()); 1", text: "[1] 1"},
		step{code: "quit(status = 9)", failure: Died},
		step{code: "stopifnot(!exists('x'))"},
	)
	got := s.execute(Request{Code: "plot(1:3); hist(1:3)"})
	if len(got.Results) != 2 {
		t.Fatalf("got %+v, %+v", got, got.Failure)
	}
	for _, result := range got.Results {
		if _, err := png.Decode(bytes.NewReader(result.PNG)); err != nil {
			t.Error(err)
		}
	}
}

func TestJava(t *testing.T) {
	t.Parallel()
	s := open(t, Java, Config{Start: startLocal("GIVEN=given")})
	s.steps(
		step{code: "// nothing"},
		step{code: "int x = 20;\nx + 1 // more", text: "21"},
		step{code: `System.out.println("é"); System.err.print("e"); System.out.print(1);`, stdout: "é\n1", stderr: "e"},
		step{code: "class P { int twice() { return 2 * x; } }\nList.of(new P().twice(), \"é\")", text: "[40, é]"},
		step{code: `"z".repeat(9000)`, text: `"` + strings.Repeat("z", 9000) + `"`},
		step{code: "int f() { return 1 / (x - 20); }\nf(); x = 0;", failure: "ArithmeticException", value: "/ by zero", traceback: "f("},
		step{code: `int y = "s";`, failure: "CompilationError", traceback: "int y"},
		step{code: "if (x > 1) {", failure: "CompilationError"},
		step{code: "int g() { return h(); } g()", failure: "CompilationError"},
		step{code: `System.getenv("A") + System.getProperty("A") + System.getProperty("GIVEN")`, env: map[string]string{"A": "a="}, text: `"a=a=given"`},
		step{code: `System.getenv("A") + System.getProperty("A")`, text: `"nullnull"`},
		step{code: `{ System.out.println("now"); while (x > 0) {} }`, stdout: "now\n", failure: "Interrupted"},
		step{code: "x", text: "20"},
		step{code: "System.exit(9)", failure: Died},
	)
}

// The daemon's sandboxes have a transpiler, which e2e tests. Others rely on a recent Node.
func TestTypeScriptWithoutATranspiler(t *testing.T) {
	t.Parallel()
	folders := filepath.SplitList(os.Getenv("PATH"))
	i := slices.IndexFunc(folders, func(folder string) bool { return strings.HasSuffix(folder, "/conda/host/bin") })
	if i < 0 {
		t.Fatal("the Node of .ci/needs/host.txt is not on PATH")
	}
	open(t, TypeScript, Config{Start: startLocal("PATH="+folders[i]+":/usr/bin:/bin", "NODE_NO_WARNINGS=1")}).steps(
		step{code: "const n: number = await Promise.resolve(20)"},
		step{code: "(n as number) + 1", text: "21"},
		step{code: "let x: = 1", failure: "SyntaxError"},
	)
}
