//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// npmFolder returns where the packages of a list in .ci/needs are.
func npmFolder(h *sandboxtest.Host, list string) string {
	h.T.Helper()
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if strings.HasSuffix(folder, "/npm/"+list+"/bin") {
			return filepath.Join(folder, "../lib/node_modules")
		}
	}
	h.T.Fatalf("run `make integration`, or export PATH=$(.ci/tools .ci/needs/%s.txt)", list)
	return ""
}

// desktopOrigin serves a green page as ok.test, which its policy allows, and as no.test. The policy also
// gives the host's Chromium the settings that the template's has.
func desktopOrigin(h *sandboxtest.Host) (origin *gatewaytest.Origin, policy string) {
	origin = gatewaytest.NewOrigin(h.T, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!doctype html><body bgcolor="#00c800"><script>document.title = "secure " + isSecureContext</script>`)
	})
	dockerfile := h.Glassroom("template", "build", "desktop", "--print").OK().Stdout
	files := map[string]string{}
	for _, found := range regexp.MustCompile(`(?s)COPY <<'END' (/etc/chromium\S+)\n(.*?\n)END\n`).FindAllStringSubmatch(dockerfile, -1) {
		files[found[1]] = found[2]
	}
	encoded, err := json.Marshal(files)
	h.Must(err)
	return origin, h.Policy(fmt.Sprintf(`filesystem: {files: %s}
network:
  allow: [{host: ok.test, port: %d, inspect: true}]
  hosts: {ok.test: 127.0.0.1, no.test: 127.0.0.1}
  ca: %s`, encoded, origin.TLS, h.Write(h.Dir+"/origin.pem", h.Read(origin.RootFile))))
}

// checkBrowsing demands that a run's record has both pages, and nothing that the browser did of its own accord.
func checkBrowsing(h *sandboxtest.Host, origin *gatewaytest.Origin, run string) {
	h.T.Helper()
	var loaded, refused bool
	for _, e := range h.Events(run) {
		switch {
		case e.Kind != audit.HTTPRequest && e.Kind != audit.NetConnect && e.Kind != audit.DNSQuery:
		case strings.Contains(e.Target, "ok.test"):
			loaded = loaded || e.Kind == audit.HTTPRequest && e.Verdict == audit.Allowed && strings.HasSuffix(e.Target, "/page")
		case strings.Contains(e.Target, "no.test"):
			refused = refused || e.Verdict == audit.Blocked
		default:
			h.T.Errorf("the desktop is not quiet: %s %s", e.Kind, e.Target)
		}
	}
	reached := slices.ContainsFunc(origin.Seen(), func(r *http.Request) bool { return !strings.HasPrefix(r.Host, "ok.test") })
	if !loaded || !refused || reached {
		h.T.Errorf("allowed page recorded: %v; denied one recorded: %v, and reached: %v", loaded, refused, reached)
	}
}

func TestDesktopSDK(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	origin, policy := desktopOrigin(h)
	s := serve(h, policy, "--warm=0", "--domain=preview.test")
	printed := s.NodeFile("current", "desktop/sdk.mjs", "PACKAGES="+npmFolder(h, "desktop"), fmt.Sprint("PORT=", origin.TLS)).OK().Stdout
	var left struct{ Sandbox, Stream string }
	h.Must(json.Unmarshal([]byte(printed), &left))

	var list struct{ Runs []struct{ ID string } }
	h.Must(json.Unmarshal([]byte(s.Ask("GET", "/glassroom/v1/runs?sandbox="+left.Sandbox, "").Is(200).Body), &list))
	resumed, paused := "/glassroom/v1/runs/"+list.Runs[0].ID, list.Runs[1].ID
	checkBrowsing(h, origin, paused)

	picture, err := png.Decode(strings.NewReader(s.Ask("GET", resumed+"/screen", "").Is(200).Body))
	h.Must(err)
	if r, g, b, _ := picture.At(100, 500).RGBA(); r != 0 || g>>8 != 200 || b != 0 || picture.Bounds().Dx() != 900 {
		t.Errorf("the screen has %v, and %v where the green page is", picture.Bounds(), picture.At(100, 500))
	}
	s.As(newKey(h, "other")).Ask("GET", resumed+"/screen", "").Is(404)
	s.Ask("GET", "/glassroom/v1/runs/"+paused+"/screen", "").Is(204)

	link, _ := dashboardLink(s)
	dashboardBrowse(h, "screen.mjs", nil, "LINK="+link, "RUN="+list.Runs[0].ID, "ENDED="+paused, "STREAM="+left.Stream)
}

func TestDesktopOverMCP(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	importBuildBase(h)
	tools, err := connectMCP(h, "mcp", "--image=base").ListTools(t.Context(), nil)
	h.Must(err)
	for _, tool := range tools.Tools {
		if strings.HasPrefix(tool.Name, "desktop") {
			t.Errorf("an image with no desktop has the tool %s", tool.Name)
		}
	}

	allowed := "run_command, desktop_screenshot, desktop_click, desktop_drag, desktop_scroll, desktop_type, desktop_press, " +
		"desktop_windows, desktop_focus, desktop_open, desktop_launch, {name: desktop_move, rate: 2/h}"
	ui, link := startDashboard(h)
	script, err := os.ReadFile("testdata/desktop/mcp.cjs")
	h.Must(err)
	cmd := h.Command("node", h.Write(h.Dir+"/client.cjs", string(script)),
		sandboxtest.Binary(t), "mcp", "--name=desk", h.Policy("tools: {allow: ["+allowed+"]}"))
	cmd.Env = append(cmd.Env, "NODE_PATH="+npmFolder(h, "mcp"), link)
	h.Start(cmd).Wait().OK()
	h.Recorded(audit.ToolCall, audit.Allowed, "desktop_screenshot")
	h.Recorded(audit.ToolCall, audit.Blocked, "desktop_move")
	for _, e := range h.Events("desk") {
		if e.Verdict == audit.Blocked && e.Kind != audit.ToolCall {
			t.Errorf("the desktop is not quiet: %s %s", e.Kind, e.Target)
		}
	}
	h.Must(ui.Cmd.Process.Signal(os.Interrupt))
}
