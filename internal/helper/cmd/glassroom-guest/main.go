// Command glassroom-guest is the guest init of a gVisor sandbox. It runs beside the workload.
//
//go:debug decoratemappings=0
//go:debug updatemaxprocs=0
package main

import "github.com/glassroom-sandbox/glassroom/internal/guest"

// An init function has the main thread.
func init() { guest.Main(guest.ControlFD) }

func main() {}
