package bootimage

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cavaliergopher/cpio"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/atomicfile"
	"github.com/glassroom-sandbox/glassroom/internal/helper/pack"
	"github.com/glassroom-sandbox/glassroom/internal/wire/vm"
)

// CacheFolder is where in the state folder each initramfs is kept.
const CacheFolder = "initramfs"

const (
	// format is part of each cached file's name.
	format   = 1
	pageSize = 4096
)

// Image is what a machine boots. Its paths are free of symbolic links.
type Image struct {
	Kernel, Initramfs string
	Release           string
}

// Open is Find, and then Image.
func Open(named, cache string) (Image, error) {
	ks, err := Find(named)
	if err != nil {
		return Image{}, err
	}
	return ks.Image(cache)
}

// Image returns the best kernel that has the drivers, with an initramfs from the
// folder cache, which is made if need be.
func (ks Kernels) Image(cache string) (Image, error) {
	var first error
	for _, k := range ks.found {
		image, err := open(k, cache)
		if err == nil {
			return image, nil
		}
		first = cmp.Or(first, err)
	}
	return Image{}, ks.noneSuits(first)
}

func open(k *kernel, cache string) (Image, error) {
	// Another build may have another first program.
	own, err := os.Stat("/proc/self/exe")
	if err != nil {
		return Image{}, err
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %d %d %d %d",
		k.path, k.modules, k.info.Size(), k.info.ModTime().UnixNano(), own.Size(), own.ModTime().UnixNano()))
	image := Image{Kernel: k.path, Release: k.release, Initramfs: fmt.Sprintf("%s/v%d-%x.cpio", cache, format, key[:12])}
	if now := time.Now(); os.Chtimes(image.Initramfs, now, now) == nil {
		return image, nil
	}
	base, disk, err := gatherModules(k.modules)
	if err != nil {
		return Image{}, err
	}
	pack.DropUnused(cache)
	if err := store(image.Initramfs, firstProgram(base), disk); err != nil {
		return Image{}, fmt.Errorf("assembling the machine's initramfs: %w", err)
	}
	return image, nil
}

// store makes the file whole or not at all. Runs that race each make the same one.
func store(file string, init []byte, disk []module) error {
	content, err := archive(init, disk)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(file), 0o700)
	}
	if err != nil {
		return err
	}
	return atomicfile.Write(file, content)
}

func archive(init []byte, disk []module) ([]byte, error) {
	var out bytes.Buffer
	writer := cpio.NewWriter(&out)
	add := func(name string, mode cpio.FileMode, content []byte) error {
		err := writer.WriteHeader(&cpio.Header{Name: name[1:], Mode: mode, Size: int64(len(content))})
		if err == nil {
			_, err = writer.Write(content)
		}
		return err
	}
	errs := []error{add(Init, cpio.TypeReg|0o700, init), add(vm.DiskModules, cpio.TypeDir|0o700, nil)}
	for i, m := range disk {
		errs = append(errs, add(fmt.Sprintf("%s/%02d-%s", vm.DiskModules, i, m.name), cpio.TypeReg|0o600, m.code))
	}
	err := errors.Join(append(errs, writer.Close())...)
	// QEMU's microvm keeps no room for the ACPI tables that SeaBIOS puts at the top of memory. Its
	// loader moves an initramfs below them, but not one that reaches the last page of 2 GiB.
	// One of whole pages ends a page lower. The kernel skips the zeros.
	out.Write(make([]byte, -out.Len()&(pageSize-1)))
	return out.Bytes(), err
}

// Empty returns an initramfs whose first program says "empty init" and ends the machine, to compare a machine's start with.
func Empty() ([]byte, error) {
	var s script
	const line = "empty init\n"
	next := s.call(s.exit(1), s.exit(1), sysReboot, unix.LINUX_REBOOT_MAGIC1, unix.LINUX_REBOOT_MAGIC2, unix.LINUX_REBOOT_CMD_RESTART)
	next = s.call(next, next, sysIoctl, 2, unix.TCSBRK, 1)
	return archive(s.program(s.call(next, next, sysWrite, 2, s.text(line), uint64(len(line)))), nil)
}
