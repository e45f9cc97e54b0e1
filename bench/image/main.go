// Command image measures how much of a build an unchanged rebuild takes. It runs on the host, and needs a static busybox.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// dockerfile has the shape of an application's: it installs packages, compiles, and copies the result into a last stage.
const dockerfile = `FROM scratch AS base
COPY busybox /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]

FROM base AS build
WORKDIR /app
COPY packages.tar .
RUN mkdir deps && tar -xf packages.tar -C deps
COPY src src
RUN mkdir out && for d in src/*; do cat $d/* | gzip > out/${d#src/}.gz; done

FROM base
COPY --from=build --chown=1000 /app/deps /app/deps
COPY --from=build /app/out /app/out
USER 1000
CMD ["ls", "/app/out"]
`

func main() {
	files := flag.Int("files", 1000, "files in the context; its packages have five times as many")
	rounds := flag.Int("rounds", 5, "measurements behind each median")
	kit.Main("image", func(l *kit.Lab) error { return compare(l, *files, *rounds) })
}

func writeContext(l *kit.Lab, dir string, files int) error {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	source := []byte(strings.Repeat("export const answer = 42\n", 160))
	return errors.Join(
		os.Mkdir(dir, 0o755), os.WriteFile(dir+"/Dockerfile", []byte(dockerfile), 0o644),
		kit.WriteFiles(dir+"/src", files, source), kit.WriteFiles(l.Dir+"/packages", 5*files, source),
		kit.Run(l.Command(dir, "cp", busybox, "busybox"), ""),
		kit.Run(l.Command(dir, busybox, "tar", "-cf", "packages.tar", "-C", l.Dir+"/packages", "."), ""),
	)
}

func compare(l *kit.Lab, files, rounds int) error {
	dir := filepath.Join(l.Dir, "project")
	if err := writeContext(l, dir, files); err != nil {
		return err
	}
	build := func(proof string) func() error {
		return func() error { return kit.Run(l.Command(dir, l.Glassroom, "image", "build", "-t", "app", "."), proof) }
	}
	times, err := kit.Turns(rounds,
		kit.Step{Before: func() error { return store.RemoveTree(l.Dir + "/state/images") }, Do: build("/app/out\n  done in")},
		kit.Step{Do: build("/app/out\n  cached")},
	)
	if err == nil {
		l.Compare(fmt.Sprintf("Unchanged rebuild, with %d files in the context", files), times[1], "the first build", times[0], "ms",
			kit.AtMost(0.05))
	}
	return err
}
