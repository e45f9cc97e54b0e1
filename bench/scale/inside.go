package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"strconv"
)

// insideWord starts this program as a workload, with a kind of work, a count, and perhaps a URL.
const insideWord = "inside"

func fileName(i int) string { return fmt.Sprintf("d%d/f%d", i/100, i%100) }

func inside(args []string) error {
	n, err := strconv.Atoi(args[1])
	get := func() error {
		response, err := http.Get(args[2])
		if err == nil && response.StatusCode != http.StatusOK {
			err = errors.New(response.Status)
		}
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	results := make(chan error, n)
	for i := 0; i < n && err == nil; i++ {
		switch args[0] {
		case "open":
			_, _ = os.Open("/tmp/missing-" + strconv.Itoa(i)) // the attempt is the event
		case "write":
			if i%100 == 0 {
				err = os.Mkdir(path.Dir(fileName(i)), 0o755)
			}
			err = errors.Join(err, os.WriteFile(fileName(i), []byte("content\n"), 0o644))
		case "get":
			err = get()
		case "get-at-once":
			go func() { results <- get() }()
		}
	}
	for i := 0; args[0] == "get-at-once" && i < n && err == nil; i++ {
		err = <-results
	}
	return err
}
