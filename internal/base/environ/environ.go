// Package environ reads and edits a list of NAME=VALUE pairs, in which the last
// pair with a name counts. It is pure, and runs on both sides of the wall.
package environ

import (
	"slices"
	"strings"
)

// Lookup returns the value of a variable, and whether it is set at all.
func Lookup(env []string, name string) (value string, isSet bool) {
	for _, pair := range slices.Backward(env) {
		if key, value, ok := strings.Cut(pair, "="); ok && key == name {
			return value, true
		}
	}
	return "", false
}

// Get returns the value of a variable, or "".
func Get(env []string, name string) string {
	value, _ := Lookup(env, name)
	return value
}

// Set returns env with this as the variable's only value. It reuses env's memory.
func Set(env []string, name, value string) []string {
	env = slices.DeleteFunc(env, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
	return append(env, name+"="+value)
}
