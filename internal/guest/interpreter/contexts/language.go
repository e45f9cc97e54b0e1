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
	Bash       Language = "bash"
)

// ParseLanguage takes a name in any case, or "js". The empty name is Python.
func ParseLanguage(name string) (Language, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "", "python":
		return Python, nil
	case "javascript", "js":
		return JavaScript, nil
	case "bash":
		return Bash, nil
	}
	return "", unsupported(name)
}

func unsupported(name string) error {
	return fmt.Errorf("%w: the language %.32q is unsupported; use python, javascript or bash, or run its program as a command",
		ErrInvalid, name)
}

var (
	//go:embed drivers/driver.py
	pythonDriver string
	//go:embed drivers/driver.js
	javaScriptDriver string
	//go:embed drivers/driver.bash
	bashDriver string
)

// program gives a command that reads source from its stdin and runs it. So a driver
// needs no file in the sandbox, and stays out of the record and the list of processes.
func (l Language) program(tag string) (args []string, source string) {
	switch l {
	case Python:
		load := fmt.Sprintf(`import sys; exec(compile(sys.stdin.buffer.read(%d), "<glassroom>", "exec"), {"__name__": "glassroom"})`,
			len(pythonDriver))
		return []string{"python3", "-c", load, tag}, pythonDriver
	case JavaScript:
		// Node cannot move a descriptor, and children must not read the requests.
		load := fmt.Sprintf(`{const b = Buffer.alloc(%d); for (let n = 0; n < b.length;) `+
			`n += fs.readSync(3, b, n, b.length - n) || process.exit(1); `+
			`vm.compileFunction(String(b), ["require", "load"], {filename: "<glassroom>"})(require, (name, options) => import(name, options))}`,
			len(javaScriptDriver))
		return []string{"sh", "-c", `exec node -e "$1" "$2" 3<&0 </dev/null`, "sh", load, tag}, javaScriptDriver
	default:
		load := fmt.Sprintf(`LC_ALL=C read -r -N %d __glassroom_driver; eval "$__glassroom_driver"; eval "$__glassroom_loop"`,
			len(bashDriver))
		return []string{"bash", "-c", load, "bash", tag}, bashDriver
	}
}

func (l Language) needs() string {
	switch l {
	case Python:
		return "python3"
	case JavaScript:
		return "sh and node"
	default:
		return "bash"
	}
}

// encode gives a request as a line of JSON. For bash it is a count of variables,
// then each NAME=VALUE and the code, each after a line with its length.
func (l Language) encode(request Request) []byte {
	if l != Bash {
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
