// Package engine starts a sandbox's Docker engine, from the programs that the sandbox has, and makes its
// containers trust the run's CA. It runs inside the wall, as root of the sandbox's kernel. No wall depends on it.
package engine

import (
	"encoding/json"
	"fmt"
	"os"
	"path"

	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
)

// The names under which the program is started, besides docker.Starter.
const (
	runcRole    = "runc"
	dockerdRole = "glassroom-dockerd"
	untrustRole = "glassroom-untrust"
)

// IsRunning reports whether this process was started as one of the package's programs.
func IsRunning() bool {
	switch path.Base(os.Args[0]) {
	case path.Base(docker.Starter), runcRole, dockerdRole, untrustRole:
		self, _ := os.Executable()
		return self == docker.Starter
	}
	return false
}

// Main does what the program's name says, and exits.
func Main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "glassroom:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run() error {
	var settings docker.Settings
	data, err := os.ReadFile(docker.SettingsFile)
	if err == nil {
		err = json.Unmarshal(data, &settings)
	}
	if err != nil {
		return err
	}
	switch path.Base(os.Args[0]) {
	case runcRole:
		return runc(&settings, os.Args[1:])
	case dockerdRole:
		return becomeDockerd(&settings)
	case untrustRole:
		untrust(os.Args[1], os.Args[2:])
		return nil
	}
	return supervise(&settings)
}
