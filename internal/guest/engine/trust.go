package engine

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
)

const (
	// containerTrust is a container's docker.Trust. Under /dev, a mount point leaves no trace in an image.
	containerTrust = "/dev/glassroom"
	rootName       = "/ca.pem"
	bundleName     = "/ca-bundle.pem"

	// anchor is what update-ca-certificates takes into the bundle that it makes, and links to from linkFolder.
	anchor     = "usr/local/share/ca-certificates/glassroom.crt"
	linkFolder = "etc/ssl/certs"
)

// bundles serve programs that read no variable, such as apt and wget. A mount over one would break the package that owns it.
var bundles = []string{
	"etc/ssl/certs/ca-certificates.crt",
	"etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"etc/ca-certificates/extracted/tls-ca-bundle.pem",
	"var/lib/ca-certificates/ca-bundle.pem",
}

// trust writes the run's CA into a container's root, as far as that can be written. It returns the folders that it made, deepest first.
func trust(folder string) (made []string) {
	root, certificate, err := open(folder)
	if err != nil {
		return nil
	}
	defer root.Close()
	changeBundles(root, func(bundle []byte) []byte {
		if bytes.Contains(bundle, certificate) {
			return bundle
		}
		return slices.Concat(certificate, bundle)
	})
	if _, err := root.Stat("usr"); err != nil {
		return nil // an image with no package manager
	}
	for above := path.Dir(anchor); ; above = path.Dir(above) {
		if _, err := root.Lstat(above); err == nil || above == "usr" {
			break
		}
		made = append(made, above)
	}
	_, _ = root.MkdirAll(path.Dir(anchor), 0o755), root.WriteFile(anchor, certificate, 0o644)
	return made
}

// untrust takes the CA out again when the container has stopped, so that no image made from it trusts that.
func untrust(folder string, made []string) {
	root, certificate, err := open(folder)
	if err != nil {
		return
	}
	defer root.Close()
	changeBundles(root, func(bundle []byte) []byte { return bytes.ReplaceAll(bundle, certificate, nil) })
	ours, _ := fs.Glob(root.FS(), linkFolder+"/*glassroom.pem")
	for _, name := range ours {
		byHash, _ := fs.Glob(root.FS(), linkFolder+"/*.[0-9]")
		for _, link := range byHash {
			if target, _ := root.Readlink(link); target == path.Base(name) {
				ours = append(ours, link)
			}
		}
	}
	for _, name := range slices.Concat(ours, []string{anchor}, made) {
		_ = root.Remove(name) // a folder that the container has used stays
	}
}

func open(folder string) (root *os.Root, certificate []byte, err error) {
	if certificate, err = os.ReadFile(docker.Trust + rootName); err != nil {
		return nil, nil, err
	}
	root, err = os.OpenRoot(folder)
	return root, certificate, err
}

func changeBundles(root *os.Root, change func([]byte) []byte) {
	for _, name := range bundles {
		info, err := root.Stat(name)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if old, err := root.ReadFile(name); err == nil && !bytes.Equal(change(old), old) {
			_, _ = root.WriteFile(name, change(old), 0), root.Chtimes(name, info.ModTime(), info.ModTime())
		}
	}
}
