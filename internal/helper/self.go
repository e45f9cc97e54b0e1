//go:build !embedded

package helper

import "os"

const embedded = false

// Open opens a helper's program. Only a build that embeds them uses state, the state folder.
func (Program) Open(state string) (File, error) {
	f, err := os.Open("/proc/self/exe")
	return File{File: f}, err
}

// Path finds a helper's program, to be mounted.
func (Program) Path(state string) (string, error) { return os.Executable() }
