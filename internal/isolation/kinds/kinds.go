// Package kinds says what the kinds of isolation have in common. It runs on the
// host. A machine links package isolation, which therefore does not import policy.
package kinds

import "github.com/glassroom-sandbox/glassroom/policy"

// OwnKernel reports whether a kind gives the workload a kernel of its own, and its files from a file server.
func OwnKernel(kind policy.Isolation) bool { return kind == policy.GVisor || kind == policy.MicroVM }
