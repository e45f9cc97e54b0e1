package control

// What the guest init, the daemon and the host agree on.
const (
	// DaemonRole is the argv[0] under which the binary is the in-sandbox daemon.
	DaemonRole = "glassroom-daemon"
	// DaemonPort offers commands and files, and InterpreterPort the code
	// interpreter. They are names for the host: nothing inside can connect to them.
	DaemonPort      = 49983
	InterpreterPort = 49999
	// DaemonFD is the socket on which the daemon gets its connections. Each
	// message is a port in two bytes, with a descriptor.
	DaemonFD = 3
)

// IsDaemonPort reports whether a daemon, if there is one, answers for port.
func IsDaemonPort(port int) bool { return port == DaemonPort || port == InterpreterPort }
