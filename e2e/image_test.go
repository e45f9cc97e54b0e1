package e2e

import (
	"os"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestImageHostShowsToolchainsWithoutCredentials(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		const node = "/.nvm/versions/node/v1"
		for _, name := range []string{node + "/bin/from-nvm", "/.cargo/bin/from-cargo", "/apps/tool/bin/linked"} {
			h.Must(os.Chmod(h.Write(h.Home+name, "#!/bin/sh\necho ran ${0##*/}\n"), 0o700))
		}
		h.Must(os.Symlink(h.Home+"/apps/tool/bin/linked", h.Mkdir(h.Home+"/.local/bin")+"/linked"))
		for _, name := range []string{node + "/etc/npmrc", "/.cargo/credentials.toml", "/.ssh/id", "/apps/tool/token", "/notes"} {
			h.Write(h.Home+name, "hush")
		}
		h.Write(h.Home+node+"/README", "readable")
		h.Env = append(h.Env, "API_TOKEN=hush",
			"PATH=/usr/bin:/bin::.:/:"+h.Home+":"+h.State+":"+h.Home+"/.ssh:"+h.Home+node+"/bin:"+h.Home+"/.cargo/bin:"+h.Home+"/.local/bin")
		h.Sh(`sh -lc from-nvm; from-cargo; linked; env; grep -rh -e hush -e readable ~
			mkdir ~/.cargo/registry && echo cache works; touch ~/.cargo/bin/new`).Exits(1).
			Says("ran from-nvm", "ran from-cargo", "ran linked", "readable", "cache works", "Read-only file system").Omits("hush")
	})
}

// An image's links mean nothing on the host, even at paths that Glassroom writes.
func TestImageLinksStayInside(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		outside := h.Mkdir(h.Dir + "/outside")
		h.Write(outside+"/passwd", "hush:x:77:77::/:/bin/sh\n")
		program, err := os.ReadFile(sandboxtest.Build(h.T, "internal/testkit/imagetest/show"))
		h.Must(err)
		show := imagetest.File("bin/show", string(program)).WithMode(0o700)
		for name, archive := range map[string][]byte{
			"folder": imagetest.Tar(h.T, show, imagetest.Dir(outside), imagetest.Symlink("etc", outside)),
			"files":  imagetest.Tar(h.T, show, imagetest.Symlink("etc/passwd", outside+"/passwd"), imagetest.Symlink("etc/hosts", outside+"/hosts")),
		} {
			h.Glassroom("image", "import", h.Write(h.Dir+"/image.tar", string(archive)), name).OK()
		}
		h.Glassroom("run", "--image", "folder", "--", "show", "/etc/passwd").Says("in " + h.Project).Omits("hush")
		h.Glassroom("run", "--image", "files", "--", "show", "/etc/passwd", "/etc/hosts").OK().Says(":x:1000:1000:", "localhost").Omits("hush")
		if got := imagetest.Listing(h.T, outside); len(got) != 1 || got[0] != "passwd=hush:x:77:77::/:/bin/sh\n" {
			h.T.Errorf("the host's folder became %q", got)
		}
	})
}
