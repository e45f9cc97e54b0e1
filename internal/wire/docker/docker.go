// Package docker is what the host, the kernel, the guest init and the engine's starter agree on about a
// sandbox's Docker engine. It is used on both sides of the wall.
package docker

import "fmt"

// Places inside.
const (
	// Run is a scratch folder that only a sandbox with an engine has.
	Run    = "/run"
	Socket = Run + "/docker.sock"
	// Log has what the engine printed.
	Log = Run + "/docker.log"
	// Storage has images, containers and volumes. It is kept in an unnamed file of the host.
	Storage = "/var/lib/docker"
	// Config is empty, for the engine to cover with a folder that it can write.
	Config = "/etc/docker"

	// Trust is where the gateway has put the run's CA.
	Trust = "/etc/glassroom"

	// Starter is the program that starts the engine, and SettingsFile has its Settings.
	Starter      = "/.glassroom/docker/engine"
	SettingsFile = "/.glassroom/docker/settings.json"
	// Plugins has the plugins of Docker's client that it would not find by itself.
	Plugins = "/.glassroom/docker/plugins"
)

// The starter's descriptors: the listening Socket, and a pipe that closes when it ends.
const (
	ListenerFD = 3
	AliveFD    = 4
)

// Group marks the engine's own processes. They inherit it as a supplementary group, runc drops it
// before it starts a container's program, and the kernel lets no process take it up.
const Group = 1<<31 - 2

// Settings is what the starter is told.
type Settings struct {
	// Programs has the path of each of Docker's programs, by the name under which the others look for it.
	Programs map[string]string
	// Trust has the variables that make programs trust the run's CA, as the sandbox has them.
	Trust []string
}

// RightsVariable is set for a guest init that starts with every capability, in order to start the engine.
// It has the Rights of all else that it starts.
const RightsVariable = "GLASSROOM_COMMAND_RIGHTS"

// Rights are a command's.
type Rights struct {
	UID, GID     uint32
	Capabilities uint64
	NoNewPrivs   bool
}

const rightsFormat = "%d %d %x %t"

func (r Rights) String() string {
	return fmt.Sprintf(rightsFormat, r.UID, r.GID, r.Capabilities, r.NoNewPrivs)
}

// ParseRights reads what String wrote.
func ParseRights(text string) (r Rights, err error) {
	_, err = fmt.Sscanf(text, rightsFormat, &r.UID, &r.GID, &r.Capabilities, &r.NoNewPrivs)
	return r, err
}
