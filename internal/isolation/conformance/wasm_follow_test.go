package conformance

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// aroundHost runs a module whose step "line" waits while the host runs a script.
func aroundHost(h *host, mode, script string, steps ...string) string {
	h.T.Helper()
	cmd := moduleCommand(h, []string{"--workspace=" + mode}, steps...)
	keys, err := cmd.StdinPipe()
	h.Must(err)
	job := h.Start(cmd).Await("[]\n")
	h.HostSh(script)
	_, err = io.WriteString(keys, "go\n")
	h.Must(err)
	h.Must(keys.Close())
	_, after, _ := strings.Cut(job.Wait().OK().Stdout, "read [go]\n")
	return strings.ReplaceAll(strings.TrimSpace(after), "\n", ", ")
}

func TestWasmFollowsTheHost(t *testing.T) {
	eachWasm(t, func(h *host) {
		for _, mode := range []string{"readonly", "review"} {
			h.HostSh("rm -rf ./*; mkdir d; for f in a gone d/f .env; do printf old > $f; done")
			const reads = "read a,read n,read gone,read d/f,read .env"
			got := aroundHost(h, mode, "rm -r d gone; mkdir d; for f in a n d/f .env; do printf new > tmp; mv tmp $f; done",
				strings.Split(reads+",env NONE,line,"+reads, ",")...)
			if want := "new, new, " + missing + ", new, " + denied; got != want {
				h.T.Errorf("in %s mode, read %q, not %q", mode, got, want)
			}
		}
	})
}

func TestWasmKeepsWhatAChangeStartedFrom(t *testing.T) {
	eachWasm(t, func(h *host) {
		h.Write("a", "old")
		aroundHost(h, "review", "printf host > tmp; mv tmp a", "read a", "env NONE", "line", "write a run")
		files, _ := filepath.Glob(h.State + "/runs/*/layer/" + layer.BaseFile)
		if len(files) != 1 {
			h.T.Fatalf("found the base files %q", files)
		}
		data, err := os.ReadFile(files[0])
		h.Must(err)
		var kept []string
		_, err = layer.ReadBases(strings.NewReader(string(data)), int64(len(data)), func(b layer.Base) {
			content, err := io.ReadAll(b.Content)
			h.Must(err)
			kept = append(kept, b.Path+": "+string(content))
		})
		if err != nil || len(kept) != 1 || kept[0] != "a: host" {
			h.T.Errorf("the layer keeps %q (%v)", kept, err)
		}
	})
}
