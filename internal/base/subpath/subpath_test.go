package subpath

import (
	"errors"
	"syscall"
	"testing"
)

func TestRel(t *testing.T) {
	for _, c := range []struct {
		path, dir, rel string
		ok             bool
	}{
		{"/a/b/c", "/a", "b/c", true},
		{"/a", "/a", "", true},
		{"/a", "/a/", "", true},
		{"/a/b", "/a/", "b", true},
		{"/a", "/", "a", true},
		{"/", "/", "", true},
		{"a/b", "a", "b", true},
		{"a/b", "", "a/b", true},
		{"", "", "", true},
		{"/ab", "/a", "", false},
		{"/a", "/a/b", "", false},
		{"a", "/", "", false},
		{"", "/", "", false},
	} {
		if rel, ok := Rel(c.path, c.dir); rel != c.rel || ok != c.ok {
			t.Errorf("Rel(%q, %q) = %q, %v; want %q, %v", c.path, c.dir, rel, ok, c.rel, c.ok)
		}
	}
}

func TestWithinAnyOfSeveral(t *testing.T) {
	if !Within("/b/c", "/a", "/b") || Within("/c", "/a", "/b") || Within("/c") {
		t.Error("want true only for a path in one of the folders")
	}
}

func TestFollow(t *testing.T) {
	links := map[string]string{"/a/abs": "/b/c", "/a/rel": "../b", "/b/up": "../../..", "/loop": "loop"}
	readLink := func(path string) (string, error) {
		if path == "/missing" {
			return "", syscall.ENOENT
		}
		return links[path], nil
	}
	for name, want := range map[string]string{"/": "/", "/a//./x/": "/a/x", "/a/abs/../x": "/b/x", "/a/rel/x": "/b/x", "/a/rel/up": "/"} {
		if got, err := Follow(name, readLink); got != want || err != nil {
			t.Errorf("%s leads to %q, %v; want %s", name, got, err, want)
		}
	}
	for name, want := range map[string]error{"/loop": syscall.ELOOP, "/missing/..": syscall.ENOENT} {
		if _, err := Follow(name, readLink); !errors.Is(err, want) {
			t.Errorf("%s gives %v; want %v", name, err, want)
		}
	}
}
