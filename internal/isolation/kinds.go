package isolation

import "github.com/glassroom-sandbox/glassroom/policy"

// OwnKernel reports whether a kind gives the workload a kernel of its own, and its files from a file server.
func OwnKernel(kind policy.Isolation) bool { return kind == policy.GVisor || kind == policy.MicroVM }
