// Package subpath says whether one clean path lies in another, by their text
// alone: it follows no link. It is pure, and runs on both sides of the wall.
package subpath

import "strings"

// Rel returns path relative to dir, if it is dir or lies below it. For dir
// itself that is "". An empty dir is the top of a tree, and contains every path.
func Rel(path, dir string) (rel string, ok bool) {
	if dir == "" {
		return path, true
	}
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	if !ok || path == "" || rest != "" && rest[0] != '/' {
		return "", false
	}
	return strings.TrimPrefix(rest, "/"), true
}

// Within reports whether path is one of dirs or lies below one, as [Rel] sees it.
func Within(path string, dirs ...string) bool {
	for _, dir := range dirs {
		if _, ok := Rel(path, dir); ok {
			return true
		}
	}
	return false
}
