// Command review measures whether the size of a project slows a sandbox's start,
// diff or apply. It runs on the host, and needs git.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

const smallFiles = 1000

func main() {
	files := flag.Int("files", 200_000, "files in the large project")
	rounds := flag.Int("rounds", 7, "measurements behind each median")
	kit.Main("review", func(l *kit.Lab) error { return compare(l, *files, *rounds) })
}

// project makes a git repository with this many tracked files.
func project(l *kit.Lab, files int) (string, error) {
	dir := filepath.Join(l.Dir, "project"+strconv.Itoa(files))
	err := kit.WriteFiles(dir, files, nil)
	if err == nil && files > 0 {
		err = kit.Run(l.Command(dir, "sh", "-c", "git init -q && git add -A && sync -f ."), "")
	}
	return dir, err
}

func compare(l *kit.Lab, files, rounds int) error {
	if files <= smallFiles {
		return fmt.Errorf("-files must be over %d", smallFiles)
	}
	empty, emptyErr := project(l, 0)
	small, smallErr := project(l, smallFiles)
	large, largeErr := project(l, files)
	err := errors.Join(emptyErr, smallErr, largeErr)
	glassroom := func(project string, args ...string) func() error {
		return func() error { return kit.Run(l.Command(project, append([]string{l.Glassroom}, args...)...), "") }
	}
	row := func(work, base, baseName string, target kit.Target, step func(project string) kit.Step) {
		var times []kit.Samples
		if err == nil {
			times, err = kit.Turns(rounds, step(large), step(base))
		}
		if err == nil {
			l.Compare(fmt.Sprintf("%s, among %d files", work, files), times[0], baseName, times[1], "ms", target)
		}
	}
	diffAndApply := func(what string, target kit.Target) {
		among := fmt.Sprint("among ", smallFiles)
		row("`diff` of "+what, small, among, target, func(p string) kit.Step { return kit.Step{Do: glassroom(p, "diff")} })
		row("`apply` of "+what, small, among, target, func(p string) kit.Step {
			return kit.Step{Do: glassroom(p, "apply"), After: glassroom(p, "undo")}
		})
	}
	start := func(kind string) func(string) kit.Step {
		return func(p string) kit.Step { return kit.Step{Do: glassroom(p, "run", "--isolation", kind, "--", "true")} }
	}
	row("Start of `gvisor`", empty, "an empty project", kit.AtMost(1.2), start("gvisor"))
	row("Start of `container`", empty, "an empty project", kit.Target{}, start("container"))
	for _, changed := range []int{10, smallFiles} {
		edit := fmt.Sprintf(`for i in $(seq 0 %d); do echo edited > d$((i / %d))/f$((i %% %[2]d)); done`, changed-1, kit.PerFolder)
		for _, project := range []string{small, large} {
			if err == nil {
				err = glassroom(project, "run", "--", "sh", "-c", edit)()
			}
		}
		diffAndApply(strconv.Itoa(changed), kit.AtMost(1.5))
	}
	for _, both := range []struct {
		work, commit string
		target       kit.Target
	}{
		{"merges of 10", "true", kit.AtMost(1.5)},
		// Git's index lists the whole project.
		{"a replayed commit of 10", "git commit -qam edit", kit.Target{}},
	} {
		edit := func(line string) string {
			return fmt.Sprintf(`for i in $(seq 0 9); do sed -i '%ss/$/ edited/' d0/f$i; done; %s`, line, both.commit)
		}
		for _, project := range []string{small, large} {
			prepare := `git config user.name bench; git config user.email bench@example.com; git config gc.auto 0
				for i in $(seq 0 9); do seq 40 > d0/f$i; done; git commit -qam lines --allow-empty`
			err = cmp.Or(err, kit.Run(l.Command(project, "sh", "-ec", prepare), ""),
				glassroom(project, "run", "--", "sh", "-ec", edit("2"))(),
				kit.Run(l.Command(project, "sh", "-ec", edit("39")), ""))
		}
		diffAndApply(both.work, both.target)
	}
	return err
}
