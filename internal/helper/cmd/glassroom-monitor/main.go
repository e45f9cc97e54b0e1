// Command glassroom-monitor starts a virtual machine and answers its file requests. It runs in a jail.
package main

import "github.com/glassroom-sandbox/glassroom/internal/jailed/monitor"

// An init function has the main thread.
func init() { monitor.Main() }

func main() {}
