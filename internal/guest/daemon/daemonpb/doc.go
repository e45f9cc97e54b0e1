// Package daemonpb has the daemon's messages, which are generated from daemon.proto.
// It runs inside the wall.
package daemonpb

//go:generate go run ./generate
