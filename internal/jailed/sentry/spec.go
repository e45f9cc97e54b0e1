package sentry

import (
	"fmt"
	"slices"
	"strconv"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/boot/sentryapi"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"
	"gvisor.dev/gvisor/runsc/specutils"

	"github.com/glassroom-sandbox/glassroom/internal/base/fault"
	"github.com/glassroom-sandbox/glassroom/internal/guest"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/jailed"
	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

func newConfig() (*config.Config, error) {
	// Each cached file of the root uses up to three descriptors.
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	flags := flag.NewFlagSet(string(helper.Kernel), flag.ContinueOnError)
	config.RegisterFlags(flags)
	if err := flags.Parse([]string{
		"--root=/", // unused: runsc keeps its state there
		"--overlay2=none",
		"--file-access-mounts=exclusive",
		"--dcache=" + strconv.FormatUint(min(files.Cur/4, 50_000), 10),
		"--signal-unkillable-policy=linux",
		"--tar-timestamp-resolution=nanoseconds", // rounded up, a source would be newer than its .pyc says
	}); err != nil {
		return nil, fmt.Errorf("configuring gVisor: %w", err)
	}
	conf, err := config.NewFromFlags(flags)
	if err != nil {
		return nil, fmt.Errorf("configuring gVisor: %w", err)
	}
	conf.ControlRPCStopTimeout = 0 // its one client is our own, and never hangs up
	conf.DisableSeccomp = true     // see installFilter
	return conf, nil
}

// describe puts the settings in the terms of an OCI runtime.
func describe(args *boot.Args, jail *jailed.Jail, s *setup.Kernel) {
	processes := uint64(s.Limits.Processes + guest.Threads)
	spec := &specs.Spec{
		Hostname: wall.Hostname,
		Root:     &specs.Root{Path: "/", Readonly: s.Spill == 0},
		Linux:    &specs.Linux{},
		Process: &specs.Process{
			Args: []string{guest.Role}, Env: append(fault.Environ(), "HOME=/", "GOMAXPROCS=1"), Cwd: "/", NoNewPrivileges: true,
			User:         specs.User{UID: rootfs.UID, GID: rootfs.GID},
			Capabilities: &specs.LinuxCapabilities{},
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_NPROC", Soft: processes, Hard: processes},
				{Type: "RLIMIT_CORE"},
			},
		},
		Annotations: map[string]string{},
	}
	if s.AsRoot {
		var granted []string
		for _, capability := range wall.RootCapabilities {
			granted = append(granted, linux.Capability(capability).String())
		}
		spec.Process.User = specs.User{}
		spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: granted, Effective: granted, Permitted: granted}
		// So that sudo's command gets root's capabilities. Set-id bits stay void.
		spec.Process.NoNewPrivileges = !s.Daemon
	}
	args.Spec = spec

	root := specutils.GoferMountConf{Lower: specutils.Lisafs, Upper: specutils.NoOverlay}
	if s.Spill != 0 {
		root.Upper, root.Size = specutils.AnonOverlay, strconv.FormatInt(s.Limits.Disk, 10)
		args.GoferFilestoreFDs = []int{jail.FD(s.Spill)}
	}
	args.GoferFDs, args.GoferMountConfs = []int{jail.FD(s.Root)}, []specutils.GoferMountConf{root}

	scratch := func(folder string, options ...string) {
		options = append(options, "nosuid", "nodev", "size="+strconv.FormatInt(s.Limits.Scratch, 10))
		if s.NoExecScratch {
			options = append(options, "noexec")
		}
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: "tmpfs", Destination: folder, Options: options})
	}
	for _, folder := range s.Scratch {
		if !s.AsRoot && slices.Contains(s.Volumes, folder) {
			scratch(folder, "mode=755", "uid="+strconv.Itoa(rootfs.UID), "gid="+strconv.Itoa(rootfs.GID))
		} else {
			scratch(folder, "mode=1777")
		}
	}
	if s.Docker != 0 {
		scratch(docker.Run, "mode=1777")
	}
	if s.ScratchHome {
		scratch(s.Home, "mode=755", "uid="+strconv.Itoa(rootfs.UID), "gid="+strconv.Itoa(rootfs.GID))
	}
	for i, mount := range s.Mounts {
		name := "m" + strconv.Itoa(i)
		options := []string{"bind", "nosuid", "nodev"}
		if mount.ReadOnly {
			options = append(options, "ro")
		}
		if mount.NoExec {
			options = append(options, "noexec")
		}
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: "/" + name, Destination: mount.Target, Options: options})
		args.GoferFDs = append(args.GoferFDs, jail.FD(mount.Server))
		args.GoferMountConfs = append(args.GoferMountConfs,
			specutils.GoferMountConf{Lower: specutils.Lisafs, Upper: specutils.NoOverlay, SuppressDirectFS: mount.Served})
		if !mount.Served {
			continue
		}
		// Only a hint can set these for one mount.
		hints := map[string]string{"source": "/" + name, "type": "bind", "directfs": "off", "share": "shared"}
		for key, value := range hints {
			spec.Annotations[sentryapi.MountPrefix+name+"."+key] = value
		}
	}
}
