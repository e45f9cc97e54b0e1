package control

// SocketName is where in a run's folder its supervisor takes requests from other
// glassroom commands. Only the caller can enter that folder, and no sandbox sees it.
const SocketName = "control.sock"
