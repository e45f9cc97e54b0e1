package contexts

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"
)

// Language is what a context runs.
type Language string

const (
	Python     Language = "python"
	JavaScript Language = "javascript"
	TypeScript Language = "typescript"
	Bash       Language = "bash"
	R          Language = "r"
	Java       Language = "java"
)

// needs names the programs that each language's driver is started with.
var needs = map[Language]string{
	Python: "python3", JavaScript: "sh and node", TypeScript: "sh and node", Bash: "bash",
	R: "sh and Rscript", Java: "sh, mktemp, head and the java of a JDK",
}

// ParseLanguage takes a name in any case, or "js" or "ts". The empty name is Python.
func ParseLanguage(name string) (Language, error) {
	switch language := Language(strings.ToLower(strings.TrimSpace(name))); {
	case language == "":
		return Python, nil
	case language == "js":
		return JavaScript, nil
	case language == "ts":
		return TypeScript, nil
	case needs[language] != "":
		return language, nil
	}
	return "", unsupported(name)
}

func unsupported(name string) error {
	return fmt.Errorf("%w: the language %.32q is unsupported; use python, javascript, typescript, bash, r or java, "+
		"or run its program as a command", ErrInvalid, name)
}

var (
	//go:embed drivers/driver.py
	pythonDriver string
	//go:embed drivers/driver.js
	javaScriptDriver string
	//go:embed drivers/driver.bash
	bashDriver string
	//go:embed drivers/driver.R
	rDriver string
	//go:embed drivers/Driver.java
	javaDriver string
	//go:embed drivers/charts.py
	pythonCharts string
)

// program gives a command that reads source from its stdin and runs it. So a driver
// needs no file of the image, and stays out of the record and the list of processes.
func (l Language) program(tag, transpiler string) (args []string, source string) {
	switch l {
	case Python:
		load := fmt.Sprintf(`import sys; exec(compile(sys.stdin.buffer.read(%d), "<glassroom>", "exec"), `+
			`{"__name__": "glassroom", "CHARTS": sys.stdin.buffer.read(%d)})`, len(pythonDriver), len(pythonCharts))
		return []string{"python3", "-c", load, tag}, pythonDriver + pythonCharts
	case R:
		load := fmt.Sprintf(`local({requests <- file("/dev/fd/3", "rb", raw = TRUE); `+
			`eval(parse(text = rawToChar(readBin(requests, "raw", %d))))}, new.env(parent = baseenv()))`, len(rDriver))
		return []string{"sh", "-c", `exec Rscript -e "$1" "$2" 3<&0 4>&1 5>&2 </dev/null`, "sh", load, tag}, rDriver
	case Java:
		// Java runs source only from a file, which the driver removes.
		load := fmt.Sprintf(`d=$(mktemp -d) && head -c %d >"$d/Driver.java" && exec java -XX:+UseSerialGC `+
			`--add-opens java.base/java.util=ALL-UNNAMED "$d/Driver.java" "$1" "$d" 3<&0 </dev/null`, len(javaDriver))
		return []string{"sh", "-c", load, "sh", tag}, javaDriver
	case JavaScript, TypeScript:
		// Node cannot move a descriptor, and children must not read the requests.
		load := fmt.Sprintf(`{const b = Buffer.alloc(%d); for (let n = 0; n < b.length;) `+
			`n += fs.readSync(3, b, n, b.length - n) || process.exit(1); `+
			`vm.compileFunction(String(b), ["require", "load"], {filename: "<glassroom>"})`+
			`(require, (name, options) => import(name, options))}`,
			len(javaScriptDriver))
		return []string{"sh", "-c", `exec node -e "$@" 3<&0 </dev/null`, "sh", load, string(l), transpiler, tag}, javaScriptDriver
	default:
		load := fmt.Sprintf(`LC_ALL=C read -r -N %d __glassroom_driver; eval "$__glassroom_driver"; eval "$__glassroom_loop"`,
			len(bashDriver))
		return []string{"bash", "-c", load, "bash", tag}, bashDriver
	}
}

func (l Language) readsJSON() bool { return l == Python || l == JavaScript || l == TypeScript }

// encode gives a request as a line of JSON. For a language with no JSON reader it is a count of variables,
// then each NAME=VALUE and the code, each after a line with its length.
func (l Language) encode(request Request) []byte {
	if l.readsJSON() {
		line, _ := json.Marshal(struct { // strings always encode
			Code string            `json:"code"`
			Env  map[string]string `json:"env,omitempty"`
		}(request))
		return append(line, '\n')
	}
	data := fmt.Appendf(nil, "%d\n", len(request.Env))
	for name, value := range request.Env {
		data = fmt.Appendf(data, "%d\n%s=%s", len(name)+1+len(value), name, value)
	}
	return fmt.Appendf(data, "%d\n%s", len(request.Code), request.Code)
}
