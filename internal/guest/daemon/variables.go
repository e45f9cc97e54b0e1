package daemon

import (
	"fmt"
	"iter"
	"maps"
	"strings"
)

func variablesOf(env []string) map[string]string {
	vars := make(map[string]string, len(env))
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		vars[name] = value
	}
	return vars
}

func pairsOf(vars map[string]string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name, value := range vars {
			if !yield(name + "=" + value) {
				return
			}
		}
	}
}

// merged is a new map in which later values win.
func merged(layers ...map[string]string) map[string]string {
	vars := map[string]string{}
	for _, layer := range layers {
		maps.Copy(vars, layer)
	}
	return vars
}

func checkVariables(vars map[string]string) error {
	for name, value := range vars {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return fmt.Errorf("the variable %q is not valid: a name is not empty and has no =, and nothing has a NUL", name)
		}
	}
	return nil
}
