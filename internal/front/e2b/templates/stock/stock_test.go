package stock

import (
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
)

func TestEachDockerfileHasOneBaseThatCanBeReplaced(t *testing.T) {
	for _, name := range Names {
		for _, c := range []struct {
			opts       Options
			base, host string
		}{
			{Options{}, "debian:trixie-slim", "deb.debian.org"},
			{Options{Base: "registry.test:5000/debian:13", Mirror: "https://apt.test:8443/all/"}, "registry.test:5000/debian:13", "apt.test:8443"},
		} {
			recipe, err := Find(name, c.opts)
			if err != nil {
				t.Fatal(err)
			}
			var bases []string
			_, err = dockerfile.Read([]byte(recipe.Dockerfile), dockerfile.Options{Resolve: func(name string) (string, v1.Config, error) {
				bases = append(bases, name)
				return "sha256:0", v1.Config{}, nil
			}})
			if err != nil || !slices.Equal(slices.Compact(bases), []string{c.base}) || recipe.Allow.Target() != c.host {
				t.Errorf("%s with %+v: bases %q, host %s, error %v", name, c.opts, bases, recipe.Allow.Target(), err)
			}
		}
	}
}

func TestOptionsCannotAddToTheDockerfile(t *testing.T) {
	for _, opts := range []Options{
		{Base: "debian\nRUN id"}, {Base: "debian AS x"}, {Mirror: "apt.test"}, {Mirror: "ftp://apt.test"}, {Mirror: "http://apt.test/';id'"},
		{Mirror: "http://apt.test/#"}, {Mirror: "http://apt.test/?a"}, {Mirror: "http://me:hunter2@apt.test"},
	} {
		if _, err := Find(Names[0], opts); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: %v", opts, err)
		}
	}
}
