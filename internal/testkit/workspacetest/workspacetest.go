// Package workspacetest compares trees and draws random file operations, for
// tests of review on the host and end to end.
package workspacetest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// T is the part of testing.T and rapid.T that the helpers need.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Snapshot describes each path below a folder.
type Snapshot map[string]string

// Take describes a folder by kinds, modes and content. exact adds the owners,
// and the times of files and links.
func Take(t T, dir string, exact bool) Snapshot {
	t.Helper()
	top, err := tree.Open(dir)
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer top.Close()
	top.Force = true
	snapshot := Snapshot{}
	if err := snapshot.add(top, "", exact); err != nil {
		t.Fatalf("%v", err)
	}
	return snapshot
}

func (s Snapshot) add(top *tree.Tree, path string, exact bool) error {
	e, err := top.Stat(path)
	if err != nil {
		return err
	}
	var sum string
	var names []string
	switch e.Kind {
	case tree.File:
		sum, err = top.Sum(path)
	case tree.Dir:
		e.MTime = 0
		names, err = top.List(path)
	}
	if s[path] = fmt.Sprintf("%s %04o %d %.8x %q", e.Kind, e.Mode, e.Size, sum, e.Target); exact {
		s[path] += fmt.Sprintf(" %d:%d %d", e.UID, e.GID, e.MTime)
	}
	for _, name := range names {
		if err == nil {
			err = s.add(top, subpath.Join(path, name), exact)
		}
	}
	return err
}

// Without returns the snapshot less what is at or below some paths.
func (s Snapshot) Without(dirs ...string) Snapshot {
	s = maps.Clone(s)
	maps.DeleteFunc(s, func(path, _ string) bool {
		return subpath.Within(path, dirs...)
	})
	return s
}

// Expect fails the test unless s is the same as want.
func (s Snapshot) Expect(t T, when string, want Snapshot) {
	t.Helper()
	all := maps.Clone(s)
	maps.Copy(all, want)
	var lines []string
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if s[path] != want[path] {
			lines = append(lines, fmt.Sprintf("%q is [%s], want [%s]", path, s[path], want[path]))
		}
	}
	if lines != nil {
		t.Fatalf("%s:\n%s", when, strings.Join(lines, "\n"))
	}
}

// Seed is a shell script that fills a folder for Script to work on.
const Seed = `mkdir -p a/a a/b/c b 'c/d e'
for f in a/a/a a/a/b a/b/c/a a/c b/a 'b/d e' c/a 'd e'; do seq 20 | sed "s|^|$f |" > "$f"; done
chmod 755 b/a; ln -s a c/b; : > c/c
`

// Script draws a shell script of file operations. They use few names, so that
// they meet, and those that fail do not stop it.
func Script(t *rapid.T) string {
	name := rapid.SampledFrom([]string{"a", "a", "a", "b", "b", "c", "d e", "\"\xff\n"})
	path := rapid.Custom(func(t *rapid.T) string {
		return "'" + strings.Join(rapid.SliceOfN(name, 1, 3).Draw(t, "names"), "/") + "'"
	})
	draw := func(label string, most int, forms ...string) []string {
		return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
			paths := strings.NewReplacer("$1", path.Draw(t, "path"), "$2", path.Draw(t, "other"))
			return paths.Replace(rapid.SampledFrom(forms).Draw(t, "form"))
		}), most/2, most).Draw(t, label)
	}
	steps := draw("operations", 20,
		"echo $2 > $1", "echo $2 >> $1", `printf 'x\0y' > $1`, "printf 'no end' >> $1", "true >> $1", "truncate -s 70000 $1",
		"rm -rf $1", "rm -rf $1; mkdir $1", "rm -rf $1; echo new > $1", "mkdir -p $1", "mv -T $1 $2", "mv -T $1 $2", "rm -rf $2; mv -T $1 $2",
		"mv -T $1 swap; mv -T $2 $1; mv -T swap $2", "ln -sT $2 $1", "rm -rf $1; ln -sT $2 $1", "chmod 700 $1", "chmod 775 $1")
	// Last, because who may do what afterwards depends on the user, and because
	// a copy in place of a rename parts hard links.
	steps = append(steps, draw("links", 2, "ln -T $1 $2")...)
	steps = append(steps, draw("lock", 1, "chmod 0 $1", "chmod 555 $1", "true")...)
	return "exec 2>/dev/null; umask 022\n" + strings.Join(steps, "\n") + "\ntrue\n"
}
