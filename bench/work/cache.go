package main

import (
	"errors"
	"os"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

const oneLiner = "package main\n\nimport \"fmt\"\n\nfunc main() { fmt.Println(\"built\") }\n"

// warmBuild links each time, as a run's first build must: the program that an earlier run made is gone.
var warmBuild = job{
	name: "go build", again: kit.AtMost(2),
	script: "rm -f /tmp/program && GOTOOLCHAIN=local CGO_ENABLED=0 go build -buildvcs=false -o /tmp/program . && test -x /tmp/program",
}

// compareCached times the first build of a run that has an earlier run's cache, beside a repeat within that run.
// The round that measure leaves out is the one that fills the cache.
func compareCached(l *kit.Lab, rounds int) error {
	w := &workshop{Lab: l, project: l.Dir + "/one-liner", rounds: 2 * rounds}
	var err error
	if w.path, err = pathWithGo(); err != nil {
		return err
	}
	err = errors.Join(os.Mkdir(w.project, 0o755), os.WriteFile(w.project+"/main.go", []byte(oneLiner), 0o644),
		os.WriteFile(w.project+"/go.mod", []byte("module program\n\ngo 1.22\n"), 0o644))
	if err != nil {
		return err
	}
	places := []*place{w.sandboxed("gvisor", "--cache"), w.sandboxed("container", "--cache")}
	if err := w.measure(warmBuild, places); err != nil {
		return err
	}
	for _, p := range places {
		name := "A later run's one-line `go build` with `--cache`, `" + p.name + "`"
		l.Compare(name, p.times[0], "a repeat within the run", p.times[1], "ms", warmBuild.again)
	}
	return nil
}
