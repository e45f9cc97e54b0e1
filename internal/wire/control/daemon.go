package control

import (
	"net"
	"os"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// What the guest init, the daemon and the host agree on.
const (
	// DaemonRole is the argv[0] under which the binary is the in-sandbox daemon.
	DaemonRole = string(helper.Daemon)
	// GuestRole is that of the guest init under gVisor.
	GuestRole = string(helper.Guest)
	// DaemonPort offers commands and files, and InterpreterPort the code
	// interpreter. They are names for the host: nothing inside can connect to them.
	DaemonPort      = 49983
	InterpreterPort = 49999
	// DaemonFD is the socket on which the daemon gets its connections. Each
	// message is a port in two bytes, with a descriptor.
	DaemonFD = 3
)

// UnixConn takes over the descriptor of a Unix socket.
func UnixConn(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// IsDaemonPort reports whether a daemon, if there is one, answers for port.
func IsDaemonPort(port int) bool { return port == DaemonPort || port == InterpreterPort }

// DaemonSettings is what the host tells the daemon, once, on its standard input.
type DaemonSettings struct {
	// Env is the sandbox's variables.
	Env []string
	// User is the default user, and Home that user's folder.
	User, Home string
	// OwnHome says that Home is new, and the daemon's to prepare with HomeFiles,
	// which are given by path.
	OwnHome   bool
	HomeFiles map[string]string
	// Given are folders that become User's, and Temporary those that become everyone's.
	Given, Temporary []string
	// ImageIDs are those that User has in the image, which a numeric default user refers to.
	ImageIDs rootfs.IDs
	// CommandTime bounds each command. Zero is no bound.
	CommandTime time.Duration
}

// LimitPath is where the supervisor posts a Limit.
const LimitPath = "/glassroom/limit"

// Limit is what the supervisor knows of why commands end, and the daemon cannot see.
type Limit struct {
	// TimeUp says that every command is about to be ended. Otherwise process PID was
	// killed for memory; zero is a process whose id is not known.
	TimeUp bool
	PID    int
	Reason string
}

// KeptPath is the variable that saves a command's PATH, which an image's /etc/profile may reset.
const KeptPath = "GLASSROOM_PATH"

// Profile, at ProfilePath, gives a login shell its PATH back.
const (
	ProfilePath = "/etc/profile.d/00-glassroom.sh"
	Profile     = `PATH=${` + KeptPath + `:-$PATH}` + "\n"
)

// SudoPath is where a sandbox with more than one user has the daemon's program. No
// set-id bit makes it work: the default user has CAP_SETUID and CAP_SETGID already, in
// the sandbox's own kernel.
const SudoPath = "/.glassroom/bin/sudo"

// FallbackFolder comes last on PATH, with names such as python that an image may lack.
const FallbackFolder = "/.glassroom/fallback"

// TypeScriptPath is where a sandbox with the daemon has the program that turns TypeScript into JavaScript.
const TypeScriptPath = "/.glassroom/lib/" + string(helper.TypeScript)
