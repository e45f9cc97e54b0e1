package sentry

import (
	"errors"
	"fmt"
	"maps"
	"reflect"

	"gvisor.dev/gvisor/pkg/sentry/fsimpl/host"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/state"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/sentry/watchdog"
	"gvisor.dev/gvisor/pkg/state/statefile"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/boot/sentryapi"
	"gvisor.dev/gvisor/runsc/specutils"
	"gvisor.dev/gvisor/runsc/version"
)

// This is the only file that reaches into what gVisor does not export, but for what concerns
// spinning (processors.go, kernelfs/fastpath.go).
// Each field is checked by name and type, so a version that moves one gives an error.

// field returns the address of a field, by way of the pointers named before it.
func field(owner reflect.Value, names ...string) (reflect.Value, error) {
	at := owner
	for _, name := range names {
		for at.Kind() == reflect.Pointer {
			at = at.Elem()
		}
		if at.Kind() != reflect.Struct || !at.FieldByName(name).CanAddr() {
			return reflect.Value{}, fmt.Errorf("this gVisor's %s has no field %s", owner.Type(), name)
		}
		at = at.FieldByName(name)
	}
	return reflect.NewAt(at.Type(), at.Addr().UnsafePointer()), nil
}

func get[T any](owner reflect.Value, names ...string) (value T, err error) {
	address, err := field(owner, names...)
	if err != nil {
		return value, err
	}
	value, ok := reflect.TypeAssert[T](address.Elem())
	if !ok {
		err = fmt.Errorf("this gVisor's %s has another type for %v", owner.Type(), names)
	}
	return value, err
}

func set[T any](owner reflect.Value, name string, value T) error {
	if _, err := get[T](owner, name); err != nil {
		return err
	}
	address, err := field(owner, name)
	if err == nil {
		address.Elem().Set(reflect.ValueOf(value))
	}
	return err
}

// restorer is what gVisor's RPC server calls. A restore hangs up on that server's
// clients, and by then the kernel's filter allows no new socket.
type restorer interface {
	Restore(*sentryapi.RestoreOpts, *sentryapi.RestoreReply) error
}

func restorerOf(loader *boot.Loader) (restorer, error) {
	return get[restorer](reflect.ValueOf(loader), "ctrl", "manager")
}

// saveState does what the loader's own Checkpoint does, which writes pages only
// to a file that it can seek in.
func saveState(loader *boot.Loader, k *kernel.Kernel, options *state.SaveOpts) error {
	dog, dogErr := get[*watchdog.Watchdog](reflect.ValueOf(loader), "watchdog")
	access, accessErr := get[fmt.Stringer](reflect.ValueOf(loader), "hostFS")
	specs, err := specutils.ConvertSpecsToString(loader.GetContainerSpecs())
	if err := errors.Join(dogErr, accessErr, err); err != nil {
		return err
	}
	options.Metadata = statefile.CompressionLevelNone.ToMetadata()
	maps.Copy(options.Metadata, map[string]string{
		boot.VersionKey: version.Version(), boot.ContainerCountKey: "1", boot.ContainerSpecsKey: specs, "host_fs": access.String(),
	})
	return options.Save(k.SupervisorContext(), k, dog)
}

// kernelOf is for after the start, since a restore replaces the kernel.
func kernelOf(loader *boot.Loader) (*kernel.Kernel, error) {
	return get[*kernel.Kernel](reflect.ValueOf(loader), "k")
}

// isReleasing reports whether pages that were freed have yet to go back to the host.
func isReleasing(memory *pgalloc.MemoryFile) (bool, error) {
	return get[bool](reflect.ValueOf(memory), "haveWaste")
}

// replaceFilesystemType registers a type under a name that is taken.
func replaceFilesystemType(system *vfs.VirtualFilesystem, name string, kind vfs.FilesystemType, userMounts bool) error {
	types, err := field(reflect.ValueOf(system), "fsTypes")
	if err != nil {
		return err
	} else if types.Elem().Kind() != reflect.Map || types.Elem().Type().Key() != reflect.TypeFor[string]() {
		return errors.New("this gVisor keeps its file systems in another type")
	}
	types.Elem().SetMapIndex(reflect.ValueOf(name), reflect.Value{})
	return system.RegisterFilesystemType(name, kind, &vfs.RegisterFilesystemTypeOptions{AllowUserList: true, AllowUserMount: userMounts})
}

// calibrateClocks takes now the second sample that gVisor would take a second after it starts.
// Until then each reading of a clock is a system call, slow enough to hang programs such as vim,
// which take two readings in a row to be equal. No process may be running yet.
func calibrateClocks(k *kernel.Kernel) error {
	page, err := get[*kernel.VDSOParamPage](reflect.ValueOf(k), "vdsoParams")
	if err != nil {
		return err
	}
	k.Timekeeper().Pause()
	k.Timekeeper().Resume(page)
	return nil
}

// keepExecutable has a restore give the guest init its executable again, as if
// that had been passed as initFD. gVisor drops one that came as a descriptor.
// Every task must be stopped.
func keepExecutable(k *kernel.Kernel) error {
	exe := executableOf(k.GlobalInit().Leader())
	if exe == nil {
		return errors.New("the guest init has ended")
	}
	defer exe.DecRef(k.SupervisorContext())
	entry, ok := exe.Dentry().Impl().(*kernfs.Dentry)
	if !ok {
		return errors.New("the guest init's executable is not the host's")
	}
	inode := reflect.ValueOf(entry.Inode())
	// Its pages are the host's, which cannot be saved. They fault back in.
	address, err := field(inode, "mappings")
	if err != nil {
		return err
	}
	mappings, ok := reflect.TypeAssert[*memmap.MappingSet](address)
	if !ok {
		return errors.New("this gVisor keeps a host file's mappings in another type")
	}
	mappings.InvalidateAll(memmap.InvalidateOpts{})
	return errors.Join(
		set(inode, "restoreKey", host.MakeResourceID(k.ContainerName(containerID), initFD)),
		set(inode, "restorable", true),
	)
}
