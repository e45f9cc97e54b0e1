// Command docker times what `--use docker` adds to a run that never calls Docker, and the first `docker run`
// of a stored image beside the same under runsc. It runs on the host, as root, which runsc needs.
package main

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

// withEngine names a registry that is not there, so that nothing can reach Docker Hub.
const withEngine = "--use=docker:localhost:1"

func main() {
	rounds := flag.Int("rounds", 9, "how often a container is started; a run without one is started five times as often")
	kit.Main("docker", func(l *kit.Lab) error {
		if err := os.Mkdir(l.Dir+"/project", 0o755); err != nil {
			return err
		}
		return errors.Join(unused(l, 5**rounds), firstRun(l, *rounds))
	})
}

func glassroom(l *kit.Lab, proof string, args ...string) kit.Step {
	return kit.Step{Do: func() error {
		return kit.Run(l.Command(l.Dir+"/project", append([]string{l.Glassroom}, args...)...), proof)
	}}
}

func unused(l *kit.Lab, rounds int) error {
	t, err := kit.Turns(rounds, glassroom(l, "", "run", "-q", withEngine, "--", "/bin/true"), glassroom(l, "", "run", "-q", "--", "/bin/true"))
	if err == nil {
		l.Compare("A run with `--use docker` that never calls it", t[0], "no preset", t[1], "ms", kit.AtMost(1.1))
	}
	return err
}

// underRunsc starts the engine as gVisor's documentation does, and loads the image from a local file.
const underRunsc = `mkdir -p /run/bin && ln -s /usr/sbin/iptables-legacy /run/bin/iptables
dockerd --iptables=false --ip6tables=false >/run/log 2>&1 &
until [ -S /run/docker.sock ]; do sleep 0.01; done
/usr/bin/docker load -q -i /image/box.tar && /usr/bin/docker run box busybox echo contained || cat /run/log`

func firstRun(l *kit.Lab, rounds int) error {
	runsc, clean, err := l.Runsc()
	if err != nil {
		return err
	}
	defer clean()
	// BusyBox, and Python's library as a stand-in for the many files of a real image.
	fill := exec.Command("sh", "-ec", "mkdir -p box/bin image; cp $(command -v busybox) box/bin; cp -r /usr/lib/python3* box")
	fill.Dir = l.Dir
	if err := errors.Join(
		kit.Run(fill, ""),
		glassroom(l, "", "image", "import", l.Dir+"/box", "box").Do(),
		glassroom(l, "", "image", "export", "box", "-o", l.Dir+"/image/box.tar").Do(),
		writeBundle(l),
	); err != nil {
		return err
	}
	runsc = slices.Concat(runsc, kit.Runtime{"--network=none", "--ignore-cgroups", "--net-raw", "--allow-packet-socket-write"})
	t, err := kit.Turns(rounds,
		glassroom(l, "contained", "run", "-q", withEngine, "--", "/usr/bin/docker", "run", "box", "busybox", "echo", "contained"),
		kit.Step{Do: func() error { return kit.Run(runsc.Run(l.Dir+"/bundle"), "contained") }},
	)
	if err == nil {
		l.Compare("The first `docker run` of a stored image", t[0], "Docker under runsc", t[1], "ms", kit.AtMost(1.5))
	}
	return err
}

func writeBundle(l *kit.Lab) error {
	bundle := l.Dir + "/bundle"
	spec, err := kit.HostSpec(bundle, "/bin/sh", "-c", underRunsc)
	if err != nil {
		return err
	}
	spec.Root.Readonly, spec.Process.NoNewPrivileges, spec.Process.Capabilities = false, false, specutils.AllCapabilities()
	spec.Process.Env = []string{"PATH=/run/bin:/usr/sbin:/usr/bin"}
	spec.Mounts = append(spec.Mounts,
		specs.Mount{Destination: "/image", Type: "bind", Source: l.Dir + "/image", Options: []string{"rbind", "ro"}},
		specs.Mount{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup"},
		specs.Mount{Destination: "/var/lib/docker", Type: "tmpfs", Source: "tmpfs"},
	)
	return errors.Join(os.MkdirAll(bundle+"/rootfs/var", 0o755), os.Symlink("/run", bundle+"/rootfs/var/run"), kit.WriteSpec(bundle, spec))
}
