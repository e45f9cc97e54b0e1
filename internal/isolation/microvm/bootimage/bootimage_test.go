//go:build integration

package bootimage

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// debianKernel is the one that `make tools` unpacks.
func debianKernel(t *testing.T) *kernel {
	found := installed(os.Getenv("GLASSROOM_TOOLS") + "/kernel/vm")
	if len(found) != 1 {
		t.Fatalf("found the kernels %q; run this through `make integration`", found)
	}
	k, err := openKernel(found[0])
	must(t, err)
	return k
}

// repack lays the modules that a machine needs out as Arch does, each compressed, and returns the kernel's path.
func repack(t *testing.T, suffix string, compress func(io.Writer) (io.WriteCloser, error)) string {
	k, dir := debianKernel(t), t.TempDir()
	base, disk, err := gatherModules(k.modules)
	must(t, err)
	must(t, os.Mkdir(dir+"/kernel", 0o755))
	for from, to := range map[string]string{k.path: "/vmlinuz", k.modules + "/modules.builtin": "/modules.builtin"} {
		content, err := os.ReadFile(from)
		must(t, err)
		must(t, os.WriteFile(dir+to, content, 0o644))
	}
	for _, m := range append(base, disk...) {
		var packed bytes.Buffer
		w, err := compress(&packed)
		must(t, err)
		_, err = w.Write(m.code)
		must(t, err)
		must(t, w.Close())
		must(t, os.WriteFile(dir+"/kernel/"+strings.ReplaceAll(m.name, "_", "-")+".ko"+suffix, packed.Bytes(), 0o644))
	}
	return dir + "/vmlinuz"
}

func TestCompressedModulesGiveTheSameInitramfs(t *testing.T) {
	cache := t.TempDir()
	build := func(kernel string) []byte {
		image, err := Open(kernel, cache)
		must(t, err)
		content, err := os.ReadFile(image.Initramfs)
		must(t, err)
		return content
	}
	want := build(debianKernel(t).path)
	for suffix, compress := range map[string]func(io.Writer) (io.WriteCloser, error){
		".gz":  func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
		".xz":  func(w io.Writer) (io.WriteCloser, error) { return xz.NewWriter(w) },
		".zst": func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) },
	} {
		kernel := repack(t, suffix, compress)
		if !bytes.Equal(build(kernel), want) {
			t.Errorf("modules in %s give another initramfs", suffix)
		}
		must(t, os.Remove(filepath.Dir(kernel)+"/kernel/fuse.ko"+suffix))
		if !bytes.Equal(build(kernel), want) {
			t.Error("the cache was not used")
		}
		if _, err := Open(kernel, t.TempDir()); err == nil || !strings.Contains(err.Error(), "the module fuse is neither there nor built in") {
			t.Errorf("without a module: %v", err)
		}
	}
}

func TestUnfitKernelsAreNamed(t *testing.T) {
	k, dir := debianKernel(t), t.TempDir()
	image, err := os.ReadFile(k.path)
	must(t, err)
	must(t, os.WriteFile(dir+"/old", bytes.ReplaceAll(image, []byte(k.release), []byte("4"+k.release[1:])), 0o644))
	must(t, os.WriteFile(dir+"/text", []byte("text"), 0o644))
	for name, want := range map[string]string{"/old": "5.19 or later", "/text": "not a Linux kernel", "": "not a file", "/none": "no such file"} {
		if _, err := Find(dir + name); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), Variable) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
	_, err = Find(k.path)
	must(t, err)
}
