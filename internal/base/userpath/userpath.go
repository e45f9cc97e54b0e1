// Package userpath reads a path as a person writes it in a policy file or a
// flag. It is pure, and runs on the host.
package userpath

import (
	"errors"
	"fmt"
	"path"
	"strings"
)

// Expand makes a path absolute, reading ~ as home and a relative path as within dir.
func Expand(name, dir, home string) (string, error) {
	base, rest := dir, name
	switch {
	case name == "":
		return "", errors.New("the path is empty")
	case strings.HasPrefix(name, "$") || strings.Contains(name, "${"):
		return "", fmt.Errorf("%q contains a variable, and none are expanded; write ~ for the home folder, or the path itself", name)
	case strings.HasPrefix(name, `.\`) || strings.HasPrefix(name, `..\`) || strings.HasPrefix(name[1:], `:\`):
		return "", fmt.Errorf("%s is a Windows path; write a Linux path, with /", name)
	case name[0] == '/':
		base = "/"
	case name == "~" || strings.HasPrefix(name, "~/"):
		base, rest = home, name[1:]
	case name[0] == '~':
		return "", fmt.Errorf("%q: only ~ and ~/ are expanded; write the whole path", name)
	}
	if !path.IsAbs(base) {
		return "", fmt.Errorf("the folder that %q starts from is not known; write an absolute path", name)
	}
	return path.Join(base, rest), nil
}
