package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/glassroom-sandbox/glassroom/internal/store"
)

var jobs = []struct {
	name string
	size int
	run  func(*lab, int)
}{
	{"events", 1_000_000, events}, {"runs", 10_000, runs}, {"rules", 1000, rules},
	{"connections", 1000, connections}, {"files", 100_000, files},
}

func events(l *lab, n int) {
	l.sandbox("run", nil, "open", strconv.Itoa(n))
	l.measure("log", "missing-"+strconv.Itoa(n-1), "log", "--kind", "file.read", "--json")
	l.measure("log --verify", "ok: all", "log", "--verify")
	l.measure("why", "", "why")
}

func runs(l *lab, n int) {
	st, err := store.Open(l.dir + "/state")
	for i := 0; i < n && err == nil; i++ {
		var run *store.Run
		info := store.Info{Command: []string{"true"}, Folder: l.dir + "/project", Project: l.dir + "/project", Isolation: "gvisor"}
		if run, err = st.Create(info, []byte(`{"version":1}`)); err == nil {
			err = run.Finish(func(*store.Info) {})
		}
	}
	l.check(err)
	l.measure("run", "exited 0", "run", "--", "true")
	l.measure("ls", "exited 0", "ls")
	l.measure("prune", strconv.Itoa(n+1), "prune")
}

// origin serves on loopback as origin.test, under a policy with these rules before its own.
func (l *lab) origin(rules string, handler http.HandlerFunc) (url string, flags []string, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if l.check(err); err != nil {
		return "", nil, func() {}
	}
	go func() { _ = http.Serve(listener, handler) }()
	host := "origin.test:" + strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	policy := "version: 1\nnetwork:\n  hosts: {origin.test: 127.0.0.1}\n  allow:\n" + strings.ReplaceAll(rules, "ORIGIN", host)
	l.check(os.WriteFile(l.dir+"/policy.yaml", []byte(policy), 0o600))
	return "http://" + host, []string{"-p", l.dir + "/policy.yaml"}, func() { listener.Close() }
}

// Half are hosts and half are requests, and the one that allows is the last.
func rules(l *lab, n int) {
	var text strings.Builder
	for i := range n / 2 {
		fmt.Fprintf(&text, "    - \"*.host%d.test\"\n", i)
	}
	text.WriteString("    - host: ORIGIN\n      requests:\n")
	for i := range n / 2 {
		fmt.Fprintf(&text, "        - {method: GET, path: /item%d/**}\n", n/2-1-i)
	}
	url, flags, stop := l.origin(text.String(), func(http.ResponseWriter, *http.Request) {})
	defer stop()
	l.measure("policy check", "is valid", "policy", "check", l.dir+"/policy.yaml")
	l.sandbox("2,000 requests", flags, "get", "2000", url+"/item0/a")
}

// No request is answered until all have arrived.
func connections(l *lab, n int) {
	var arrived atomic.Int64
	all := make(chan struct{})
	url, flags, stop := l.origin("    - {host: ORIGIN, inspect: true}\n", func(_ http.ResponseWriter, r *http.Request) {
		if arrived.Add(1) == int64(n) {
			close(all)
		}
		select {
		case <-all:
		case <-r.Context().Done():
		}
	})
	defer stop()
	l.sandbox("run", append(flags, "--timeout=2m"), "get-at-once", strconv.Itoa(n), url)
}

func files(l *lab, n int) {
	l.sandbox("run", nil, "write", strconv.Itoa(n))
	l.measure("diff", "+content", "diff")
	l.measure("apply", "", "apply")
	if _, err := os.Stat(l.dir + "/project/" + fileName(n-1)); l.err == nil && err != nil {
		l.check(errors.Join(errors.New("apply left a file out"), err))
	}
	l.measure("undo", "", "undo")
}
