package daemon

// SudoPath is where a sandbox with more than one user has this executable.
const SudoPath = "/.glassroom/bin/sudo"
