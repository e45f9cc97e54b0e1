package subpath

import "testing"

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
