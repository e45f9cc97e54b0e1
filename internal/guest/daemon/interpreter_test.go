package daemon_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// interpreterOf is a client of the same sandbox's interpreter.
func interpreterOf(b *box) *box {
	other := *b
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return b.Dial(ctx, control.InterpreterPort) }
	other.client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: dial}}
	return &other
}

func bashCode(code string) string { return fmt.Sprintf(`{"language": "bash", "code": %q}`, code) }

func (b *box) executes(code string, wanted ...string) {
	b.t.Helper()
	got := b.expect(http.StatusOK, "POST", "/execute", bashCode(code))
	for _, want := range append(wanted, `{"type":"end_of_execution"}`+"\n") {
		if !strings.Contains(got, want) {
			b.t.Errorf("%s: no %s in\n%s", code, want, got)
		}
	}
}

func TestInterpreter(t *testing.T) {
	for name, change := range map[string]func(*policy.Policy){
		"users":    withUsers,
		"one user": func(*policy.Policy) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			daemon := start(t, change)
			daemon.expect(http.StatusNoContent, "POST", "/init", `{"envVars": {"GIVEN": "given"}}`)
			b := interpreterOf(daemon)
			b.executes(`x=kept; [[ $PWD == $HOME ]] && echo $(id -u) $GIVEN >/dev/stderr`, `"type":"stderr","text":"1000 given\n"`, `"execution_count":1`)

			response := b.send("POST", "/execute", bashCode("echo begun; sleep 600; x=lost"))
			if line, err := bufio.NewReader(response.Body).ReadString('\n'); !strings.Contains(line, "begun") {
				t.Fatalf("got %q, %v", line, err)
			}
			response.Body.Close()
			b.executes("echo $x", `"text":"kept\n"`, `"execution_count":3`)
			b.executes("kill -9 $$", `"name":"ContextDied"`, "status 137")

			for body, status := range map[string]int{
				`{`:                   http.StatusBadRequest,
				`{"language": "c"}`:   http.StatusBadRequest,
				`{"context_id": "x"}`: http.StatusNotFound,
				`{"context_id": "x", "language": "bash"}`: http.StatusBadRequest,
				`{"env_vars": {"A=": ""}}`:                http.StatusBadRequest,
				strings.Repeat(" ", 8<<20+1):              http.StatusRequestEntityTooLarge,
			} {
				b.expect(status, "POST", "/execute", body)
			}
			b.expect(http.StatusBadRequest, "POST", "/contexts", `{"language": "bash", "cwd": "/nowhere"}`)
			b.expect(http.StatusOK, "POST", "/contexts", `{"language": "bash", "cwd": "/tmp"}`)
		})
	}
}

func TestInterpreterCommandTime(t *testing.T) {
	t.Parallel()
	b := interpreterOf(start(t, func(p *policy.Policy) { p.Limits.CommandTime = policy.Duration(2 * time.Second) }))
	eventually(t, func() bool { // on a busy machine, the limit can come before the assignment or the echo
		b.executes("x=kept; sleep 600", `"name":"TimeoutError"`, "limits.command_time")
		return strings.Contains(b.expect(http.StatusOK, "POST", "/execute", bashCode("echo $x")), `"text":"kept\n"`)
	})
}
