// Command attempt is the module that tests build for wasip1 and run in a sandbox.
// Each argument is a step, as words with spaces between, and gives a line of output.
package main

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"
)

var kept [][]byte

func main() {
	for i, step := range os.Args[1:] {
		if step == "echo" {
			os.Stdout.WriteString(strings.Join(os.Args[i+2:], "|"))
			return
		}
		words := append(strings.Split(step, " "), "", "")
		said, err := take(words[0], words[1], words[2])
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err)
		}
		if err != nil {
			said = strings.ToLower(err.Error())
		} else if said == "" {
			said = "ok"
		}
		os.Stdout.WriteString(said + "\n")
	}
}

func take(op, a, b string) (string, error) {
	n, _ := strconv.Atoi(a)
	switch op {
	case "read":
		data, err := os.ReadFile(a)
		return string(data), err
	case "write":
		return "", os.WriteFile(a, []byte(b), 0o644)
	case "list":
		entries, err := os.ReadDir(a)
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return strings.Join(names, " "), err
	case "mkdir":
		return "", os.MkdirAll(a, 0o755)
	case "remove":
		return "", os.RemoveAll(a)
	case "rename":
		return "", os.Rename(a, b)
	case "link":
		return "", os.Link(a, b)
	case "symlink":
		return "", os.Symlink(a, b)
	case "env":
		return "[" + os.Getenv(a) + "]", nil
	case "now":
		return strconv.FormatInt(time.Now().Unix(), 10), nil
	case "random":
		return strconv.FormatUint(rand.Uint64(), 10), nil // the runtime seeds it from WASI
	case "line":
		line := make([]byte, 100)
		n, err := os.Stdin.Read(line)
		return "read [" + strings.TrimSpace(string(line[:n])) + "]", err
	case "cat":
		_, err := io.Copy(os.Stdout, os.Stdin)
		return "", err
	case "allocate":
		for range n {
			kept = append(kept, []byte(strings.Repeat("x", 1<<20)))
		}
	case "yes":
		for range n {
			os.Stdout.WriteString(strings.Repeat("y\n", 512))
		}
	case "spin":
		// Some minutes without a call that could give the runtime a turn.
		for i := range uint64(1 << 38) {
			n += int(i) ^ n>>3
		}
		return strconv.Itoa(n), nil
	case "exit":
		os.Exit(n)
	default:
		return "", errors.New("no such step")
	}
	return "", nil
}
