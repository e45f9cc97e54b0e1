// Command glassroom-container builds a container in its jail, and becomes its guest init.
package main

import "github.com/glassroom-sandbox/glassroom/internal/jailed/container"

// An init function has the main thread.
func init() { container.Main() }

func main() {}
