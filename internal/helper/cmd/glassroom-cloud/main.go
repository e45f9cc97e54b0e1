// Command glassroom-cloud has the libraries of AWS and Google. It runs on the host.
package main

import "github.com/glassroom-sandbox/glassroom/internal/gateway/secrets/cloud"

// An init function has the main thread.
func init() { cloud.Main() }

func main() {}
