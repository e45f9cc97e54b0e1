//go:build integration

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// stalledBody gives nothing until its request ends.
type stalledBody struct{ request *http.Request }

func (b stalledBody) Read([]byte) (int, error) {
	<-b.request.Context().Done()
	return 0, io.EOF
}

func TestImagePullResumesAfterAKill(t *testing.T) {
	const part = 300_000
	registry := startRegistry(t)
	large := imagetest.Tar(t, imagetest.File("large", imagetest.Noise(1, 1<<20)))
	for _, repo := range []string{"one", "two"} {
		imagetest.Push(t, registry+"/"+repo, imagetest.Image(t, v1.Config{}, large, imagetest.Tar(t, imagetest.File(repo, ""))))
	}
	digest, err := imagetest.TopLayer(t, imagetest.Image(t, v1.Config{}, large)).Digest()
	imagetest.Check(t, err)
	sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
		var mu sync.Mutex
		var answers []string
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry})
		proxy.FlushInterval = -1
		proxy.ModifyResponse = func(r *http.Response) error {
			mu.Lock()
			defer mu.Unlock()
			if !strings.HasSuffix(r.Request.URL.Path, digest.Hex) {
				return nil
			}
			if answers = append(answers, fmt.Sprint(r.StatusCode, " ", r.Request.Header.Get("Range"))); len(answers) == 1 {
				r.Body = io.NopCloser(io.MultiReader(io.LimitReader(r.Body, part), stalledBody{r.Request}))
			}
			return nil
		}
		server := httptest.NewServer(proxy)
		h.T.Cleanup(server.Close)
		one, two := server.Listener.Addr().String()+"/one", server.Listener.Addr().String()+"/two"

		job := h.Start(h.CLI("image", "pull", one))
		if !sandboxtest.Eventually(func() bool {
			info, err := os.Stat(h.State + "/images/downloads/" + digest.Hex)
			return err == nil && info.Size() == part
		}) {
			h.T.Fatalf("the download did not begin: %s", job.Stderr)
		}
		h.Must(job.Cmd.Process.Kill())
		job.Wait()
		h.Glassroom("image", "ls", "--json").OK().Prints("[]")
		h.Glassroom("image", "pull", one).OK()
		h.Glassroom("image", "pull", two).OK()
		mu.Lock()
		defer mu.Unlock()
		if want := []string{"200 ", fmt.Sprintf("206 bytes=%d-", part)}; !slices.Equal(answers, want) {
			h.T.Errorf("the registry's answers were %q, want %q", answers, want)
		}
		h.Glassroom("image", "rm", one, two).OK()
		if left := h.HostSh("cd " + h.State + "/images && find . -type f"); left != "./names.json\n" {
			h.T.Errorf("the store still has\n%s", left)
		}
	})
}

func TestImageCommitIsExportedWithItsOwners(t *testing.T) {
	name := startRegistry(t) + "/debian:12"
	imagetest.Push(t, name, imagetest.Image(t, v1.Config{Cmd: []string{"bash"}, Labels: map[string]string{"team": "a"}}, imagetest.Debian(t)))
	h := sandboxtest.New(t, "gvisor", false)
	h.Sh("echo new > /made && chown 70:71 /made && chmod 4750 /made && rm /usr/bin/tac",
		"--image", name, "--user", "root", "--root", "ephemeral").OK()
	h.Glassroom("image", "commit", "app:1").OK()

	h.NewTerminal().Type("glassroom image export app:1").Await("add -o FILE")
	out := h.Mkdir(h.Dir + "/out")
	file := h.Write(out+"/app.tar", "earlier")
	h.Glassroom("image", "export", "absent", "-o", file).Exits(1).Says("no such image")
	if got := imagetest.Listing(t, out); !slices.Equal(got, []string{"app.tar=earlier"}) {
		t.Errorf("a failed export left %.100q", got)
	}
	h.Must(os.Symlink(file, filepath.Join(out, "link")))
	h.Glassroom("image", "export", "app:1", "-o", out+"/link").Exits(1).Says("symbolic link")
	h.Glassroom("image", "export", "app:1", "-o", file).OK()

	img, err := tarball.ImageFromPath(file, nil)
	h.Must(err)
	config, err := img.ConfigFile()
	h.Must(err)
	if len(config.RootFS.DiffIDs) != 2 || config.Config.Labels["team"] != "a" || !slices.Equal(config.Config.Cmd, []string{"bash"}) {
		t.Errorf("the configuration is %+v", config)
	}
	archive, err := imagetest.TopLayer(t, img).Uncompressed()
	h.Must(err)
	defer archive.Close()
	var entries []string
	for _, e := range imagetest.Entries(t, archive) {
		entries = append(entries, fmt.Sprintf("%s %o %d:%d", e.Name, e.Mode, e.Uid, e.Gid))
	}
	if !slices.Contains(entries, "made 4750 70:71") || !slices.Contains(entries, "usr/bin/.wh.tac 0 0:0") {
		t.Errorf("the layer has %q", entries)
	}

	h.Glassroom("image", "rm", "app:1", name).OK()
	h.Glassroom("image", "prune").OK().Says("0 build steps")
	h.Glassroom("image", "import", file, "back").OK()
	h.Sh("cat /made; test ! -e /usr/bin/tac", "--image", "back", "--user", "root").OK().Prints("new")
}
