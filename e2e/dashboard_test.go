package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
)

// dashboardCall makes a request of a server that the test started.
func dashboardCall(h *sandboxtest.Host, method, url, token string) (int, string) {
	h.T.Helper()
	request, err := http.NewRequestWithContext(h.T.Context(), method, url, nil)
	h.Must(err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	h.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	h.Must(err)
	return response.StatusCode, string(body)
}

func TestUICommand(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Sh("echo new > a.txt", "--name=writer").OK()
	job := h.Start(h.CLI("ui", "--json")).Await("}")
	var ui struct{ API, Token string }
	h.Must(json.Unmarshal([]byte(job.Stdout.String()), &ui))
	apply := ui.API + "/runs/" + strings.TrimSpace(h.Glassroom("ls", "-q").OK().Stdout) + "/apply"
	if status, body := dashboardCall(h, "POST", apply, "wrong"); status != 401 || h.Exists("a.txt") {
		t.Errorf("with a wrong token: %d %s", status, body)
	}
	if status, body := dashboardCall(h, "POST", apply, ui.Token); status != 200 || h.Read("a.txt") != "new\n" {
		t.Errorf("with the token: %d %s", status, body)
	}
	h.Glassroom("undo", "writer").OK().Says("1 path restored")
	h.Must(job.Cmd.Process.Signal(syscall.SIGINT))
	job.Wait().OK()

	h.Glassroom("ui", "--listen=7070").Exits(1).Says("loopback address and a port")
	h.Env = append(h.Env, "GLASSROOM_UI_TOKEN=short")
	h.Glassroom("ui").Exits(1).Says("GLASSROOM_UI_TOKEN", "26 or more")
}
