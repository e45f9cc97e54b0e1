//go:build integration

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// standInDebian has an apt-get that asks its mirror and another host for files, and leaves what the desktop's Dockerfile goes on to edit.
const standInDebian = `FROM base
RUN ln -s busybox /bin/find && ln -s busybox /bin/sed && echo "#!/bin/sh" > /bin/fc-cache && busybox chmod +x /bin/fc-cache
RUN mkdir -p /etc/apt /opt /usr/local/bin /usr/share/applications
COPY <<END /etc/apt/sources.list
deb http://deb.debian.org/debian trixie main
END
COPY --chmod=755 <<'END' /usr/bin/apt-get
#!/bin/sh
[ $1 = update ] || exit 0
read -r _ mirror _ < /etc/apt/sources.list
wget -qO /fetched $mirror/InRelease || exit 100
wget -qO- ${mirror%/debian}/private
wget -qO- $(echo $mirror | sed s/mirror.test/other.test/)/other
mkdir -p /etc/xdg/xfce4/panel /etc/xdg/xfce4/xfconf/xfce-perchannel-xml
touch /etc/xdg/xfce4/panel/default.xml /etc/xdg/xfce4/helpers.rc
touch /usr/share/applications/chromium.desktop /usr/share/applications/firefox-esr.desktop
END
`

func TestTemplateBuildCommand(t *testing.T) {
	t.Parallel()
	h := sandboxtest.New(t, "gvisor", false)
	h.Glassroom("template", "build", "code-interpreter-v1", "--print", "--base=mine:1").OK().Says("\nFROM mine:1\n", "python3")
	h.Glassroom("template", "build", "web").Exits(1).Says("only code-interpreter-v1 and desktop")

	importBuildBase(h)
	buildImage(h, standInDebian).OK()
	mirror := gatewaytest.NewOrigin(t, nil)
	hosts := h.Policy("network: {hosts: {mirror.test: 127.0.0.1, other.test: 127.0.0.1}}")
	build := func(port int, flags ...string) sandboxtest.Result {
		args := []string{"template", "build", "desktop", "--base=app", hosts, fmt.Sprint("--mirror=http://mirror.test:", port)}
		return h.Glassroom(append(args, flags...)...)
	}
	build(mirror.TLS).Exits(1) // it speaks no plain HTTP
	h.Glassroom("template", "ls").OK().Omits("glassroom-desktop")

	build(mirror.Plain).OK().Says(`Sandbox.create("desktop")`)
	if seen := mirror.Targets(); len(seen) != 1 {
		t.Errorf("the mirror got %q, want only what is in its Debian folder", seen)
	}
	s := serve(h, "--warm=0")
	if got := s.Create(`"templateID": "desktop"`).Sh("cat /fetched; ls /etc/firefox/policies"); got != "hellopolicies.json" {
		t.Errorf("the template's sandbox printed %q", got)
	}

	build(mirror.Plain, fmt.Sprint("--allow=other.test:", mirror.Plain)).OK()
	if seen := mirror.Targets(); len(seen) != 3 || !slices.Contains(seen, "GET /debian/other") {
		t.Errorf("with one more host allowed, the origin got %q", seen)
	}
}
