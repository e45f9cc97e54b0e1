// Command show is the only file of a test image. It runs in the sandbox, and
// prints its working folder, its environment and the files that it is given.
package main

import (
	"fmt"
	"os"
)

func main() {
	dir, _ := os.Getwd()
	fmt.Println("in", dir, "with", os.Environ())
	for _, name := range os.Args[1:] {
		data, err := os.ReadFile(name)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Print(string(data))
	}
}
