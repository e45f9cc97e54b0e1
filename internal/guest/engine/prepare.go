package engine

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
)

// programs is first on the engine's PATH.
const programs = docker.Config + "/bin"

// prepare makes what dockerd expects of a host, in the starter's own mount namespace.
func prepare(settings *docker.Settings) error {
	if err := errors.Join(mountTmpfs(docker.Config), mountCgroups(), os.Mkdir(programs, 0o755)); err != nil {
		return err
	}
	for name, program := range settings.Programs {
		if name == runcRole {
			program = docker.Starter
		}
		if err := os.Symlink(program, path.Join(programs, name)); err != nil {
			return err
		}
	}
	return errors.Join(withoutDNS(), masquerade(), relayLoopbackRegistries())
}

func mountTmpfs(at string) error {
	if err := unix.Mount("tmpfs", at, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=1m"); err != nil {
		return fmt.Errorf("mounting %s: %w", at, err)
	}
	return nil
}

// mountCgroups gives runc the folders that it insists on. gVisor counts in them, and limits nothing.
func mountCgroups() error {
	const top = "/sys/fs/cgroup"
	if err := mountTmpfs(top); err != nil {
		return err
	}
	for _, controller := range []string{"cpu", "cpuacct", "cpuset", "devices", "memory", "pids"} {
		at := path.Join(top, controller)
		if err := errors.Join(os.Mkdir(at, 0o755), unix.Mount("cgroup", at, "cgroup", 0, controller)); err != nil {
			return fmt.Errorf("mounting %s: %w", at, err)
		}
	}
	return nil
}

// withoutDNS keeps dockerd from looking up each registry, which the record would show as blocked. It only ever dials its proxy.
func withoutDNS() error {
	const ours = docker.Config + "/nsswitch.conf"
	if err := os.WriteFile(ours, []byte("passwd: files\ngroup: files\nhosts: files\n"), 0o644); err != nil {
		return err
	}
	return unix.Mount(ours, "/etc/nsswitch.conf", "", unix.MS_BIND, "")
}

// masquerade gives containers' packets the sandbox's address, the only one that the gateway answers.
func masquerade() error {
	own := netplan.Sandbox.String()
	for _, protocol := range []string{"tcp", "udp"} {
		cmd := exec.Command(programs+"/iptables",
			"-t", "nat", "-A", "POSTROUTING", "-o", "eth0", "!", "-s", own, "-p", protocol, "-j", "SNAT", "--to-source", own)
		if printed, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("iptables: %w: %s", err, printed)
		}
	}
	return nil
}
