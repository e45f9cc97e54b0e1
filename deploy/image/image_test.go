package main

import (
	"archive/tar"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// e2e/kube has containerd run the archive.
func TestBaseFromARegistryAndPush(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	host, dir := strings.TrimPrefix(server.URL, "http://"), t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	if err := errors.Join(
		os.Mkdir(dir+"/root", 0o755), os.WriteFile(dir+"/root/of-the-base", nil, 0o644), os.WriteFile(dir+"/program", nil, 0o755),
		options{base: dir + "/root", name: host + "/base:1", out: dir + "/base.tar", arch: "amd64", push: true}.make(),
		options{base: host + "/base:1", name: host + "/ours:1", out: dir + "/ours.tar", arch: "amd64", push: true,
			programs: []string{dir + "/program"}}.make(),
	); err != nil {
		t.Fatal(err)
	}
	ref, _ := name.ParseReference(host + "/ours:1")
	image, err := remote.Image(ref)
	if err != nil {
		t.Fatal(err)
	}
	var files []string
	for archive := tar.NewReader(mutate.Extract(image)); ; {
		header, err := archive.Next()
		if err != nil {
			break
		}
		files = append(files, header.Name)
	}
	config, err := image.ConfigFile()
	if slices.Sort(files); err != nil || config.Config.User != "1000:1000" ||
		!slices.Equal(files, []string{"of-the-base", "usr/local/bin/program"}) {
		t.Errorf("the image has %q and %+v: %v", files, config, err)
	}
}
