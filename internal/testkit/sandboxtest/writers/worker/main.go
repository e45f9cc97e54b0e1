// Worker makes file calls for tests, on either side of the wall. It reads lists of
// ops on standard input, and answers each list once all of its calls have returned.
//
// As `worker limit NAME VALUE PROGRAM ARG…`, it sets one of its user namespace's
// limits on inotify, and becomes the program.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

func main() {
	var err error
	if len(os.Args) > 4 && os.Args[1] == "limit" {
		err = execLimited(os.Args[2], os.Args[3], os.Args[4:])
	} else {
		err = serve()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "worker:", err)
		os.Exit(1)
	}
}

func serve() error {
	unix.Umask(0o022)
	runner := fileop.NewRunner()
	requests, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var ops []fileop.Op
		err := requests.Decode(&ops)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		results := make([]fileop.Result, len(ops))
		for i, op := range ops {
			results[i] = runner.Run(op)
		}
		if err := answers.Encode(results); err != nil {
			return err
		}
	}
}

func execLimited(name, value string, command []string) error {
	// In the machine's own namespace, the limit would be the machine's.
	ids, err := os.ReadFile("/proc/self/uid_map")
	if err != nil {
		return err
	}
	if fields := strings.Fields(string(ids)); len(fields) != 3 || fields[2] != "1" {
		return errors.New("limit needs a user namespace of its own, with one user")
	}
	if err := os.WriteFile("/proc/sys/user/"+name, []byte(value), 0); err != nil {
		return err
	}
	runtime.LockOSThread() // capabilities are a thread's
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return err
	}
	return unix.Exec(command[0], command, os.Environ())
}
