// Command glassroom-engine starts a sandbox's Docker engine, and stands between that and runc. It runs beside the workload.
//
//go:debug decoratemappings=0
//go:debug updatemaxprocs=0
package main

import "github.com/glassroom-sandbox/glassroom/internal/guest/engine"

func main() { engine.Main() }
