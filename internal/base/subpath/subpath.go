// Package subpath compares, joins and splits clean paths by their text, with ""
// for the top of a tree. It reads no file, and runs on both sides of the wall.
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

// Join joins two paths, either of which may be empty, and cleans nothing.
func Join(dir, name string) string {
	if dir == "" || name == "" {
		return dir + name
	}
	return dir + "/" + name
}

// Split returns the folder that contains path, and the name in it.
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

// Parent returns the folder that contains path.
func Parent(path string) string {
	dir, _ := Split(path)
	return dir
}
