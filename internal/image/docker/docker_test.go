package docker_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/image/docker"
)

func TestFindLooksBeyondPathAndNamesWhatIsMissing(t *testing.T) {
	files := strings.Fields(`/opt/bin/docker /usr/bin/docker /usr/sbin/dockerd /usr/bin/containerd /usr/bin/containerd-shim-runc-v2
		/usr/libexec/docker/docker-proxy bin/runc`)
	has := func(name string) bool { return slices.Contains(files, name) }
	_, err := docker.Find("bin::/opt/bin", has)
	if missing, ok := errors.AsType[*docker.MissingError](err); !ok || !slices.Equal(missing.Names, []string{"runc", "iptables-legacy"}) {
		t.Errorf("got %v", err)
	}
	files = append(files, "/usr/sbin/runc", "/sbin/iptables-legacy", "/opt/bin/docker-compose")
	found, err := docker.Find("bin::/opt/bin", has)
	if err != nil || found.Docker != "/opt/bin/docker" || found.Compose != "/opt/bin/docker-compose" || found.ComposeIsPlugin() {
		t.Errorf("got %+v, %v", found, err)
	}
}
