// Package bootimage finds a Linux kernel on the host, and assembles the initramfs
// that makes it a sandbox's machine: a few of its modules, and a program that loads them. It
// runs on the host.
package bootimage

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Variable is the environment variable in which a user names a kernel.
const Variable = "GLASSROOM_KERNEL"

// kernel is a bzImage and the folder of its modules, if it has one.
type kernel struct {
	path, release, modules string
	info                   fs.FileInfo
}

// Kernels are those that a machine could boot, the best first.
type Kernels struct {
	named string
	found []*kernel
}

// Find reads the header of the named kernel or, if that is empty, of each installed one.
func Find(named string) (Kernels, error) {
	ks, candidates := Kernels{named: named}, []string{named}
	if named == "" {
		candidates = installed("")
	}
	var first error
	for _, name := range candidates {
		k, err := openKernel(name)
		if first = cmp.Or(first, err); err == nil {
			ks.found = append(ks.found, k)
		}
	}
	if len(ks.found) == 0 {
		return ks, ks.noneSuits(first)
	}
	return ks, nil
}

// noneSuits adds the fix to what was wrong with the first kernel, if there was one.
func (ks Kernels) noneSuits(first error) error {
	const hint = "install one (Debian: linux-image-cloud-amd64; Ubuntu: linux-image-virtual; Fedora: kernel-core), or name one in " + Variable
	switch {
	case ks.named != "":
		return fmt.Errorf("%s: %w", Variable, first)
	case first == nil:
		return errors.New("there is no Linux kernel in /boot; " + hint)
	}
	return fmt.Errorf("no kernel in /boot suits (%w); %s", first, hint)
}

// installed lists the kernels under root, the best first: those made for virtual
// machines, which start sooner, and then the newest.
func installed(root string) []string {
	paths, _ := filepath.Glob(root + "/boot/vmlinuz-*")
	more, _ := filepath.Glob(root + "/usr/lib/modules/*/vmlinuz")
	paths = append(paths, more...)
	rank := func(path string) (general int, age int64) {
		if !strings.Contains(path, "-cloud") && !strings.Contains(path, "-kvm") && !strings.Contains(path, "-virt") {
			general = 1
		}
		if info, err := os.Stat(path); err == nil {
			age = -info.ModTime().Unix()
		}
		return general, age
	}
	slices.SortStableFunc(paths, func(a, b string) int {
		aGeneral, aAge := rank(a)
		bGeneral, bAge := rank(b)
		return cmp.Or(cmp.Compare(aGeneral, bGeneral), cmp.Compare(aAge, bAge))
	})
	return paths
}

func openKernel(name string) (*kernel, error) {
	path, err := filepath.Abs(name)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	k := &kernel{path: path}
	if k.info, err = os.Stat(path); err != nil {
		return nil, err
	} else if !k.info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", name)
	}
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; let users read it with `sudo chmod a+r %s`", err, path)
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	if k.release = releaseOf(f); k.release == "" {
		return nil, fmt.Errorf("%s is not a Linux kernel for x86-64 (a bzImage, usually named vmlinuz)", name)
	}
	var major, minor int
	if _, err := fmt.Sscanf(k.release, "%d.%d", &major, &minor); err != nil || major*1000+minor < 5019 {
		return nil, fmt.Errorf("%s is Linux %q, and a machine needs 5.19 or later", name, k.release)
	}
	// A package that was only unpacked has its modules where an installed one would, under its own top.
	top := filepath.Dir(filepath.Dir(path))
	for _, folder := range []string{
		filepath.Dir(path), top + "/lib/modules/" + k.release, top + "/usr/lib/modules/" + k.release, "/lib/modules/" + k.release,
	} {
		if _, err := os.Stat(folder + "/modules.builtin"); err == nil {
			k.modules = filepath.Clean(folder)
			break
		}
	}
	return k, nil
}

// releaseOf reads what `uname -r` would say from the header of the x86 boot protocol.
func releaseOf(image io.ReaderAt) string {
	const magicAt, pointerAt, pointerBase = 0x202, 0x20e, 0x200
	header := make([]byte, pointerAt+2)
	if _, err := image.ReadAt(header, 0); err != nil || !bytes.HasPrefix(header[magicAt:], []byte("HdrS")) {
		return ""
	}
	text := make([]byte, 128)
	_, _ = image.ReadAt(text, pointerBase+int64(binary.LittleEndian.Uint16(header[pointerAt:]))) // what is missing stays zero
	if end := bytes.IndexAny(text, " \x00/"); end > 0 {
		return string(text[:end])
	}
	return ""
}
