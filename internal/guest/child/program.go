package child

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// Env is variables by name.
type Env map[string]string

// ParseEnv reads NAME=VALUE pairs, of which later ones win.
func ParseEnv(pairs []string) Env {
	env := make(Env, len(pairs))
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

// With returns a new Env, in which later values win.
func (e Env) With(layers ...Env) Env {
	merged := Env{}
	for _, layer := range append([]Env{e}, layers...) {
		maps.Copy(merged, layer)
	}
	return merged
}

// Pairs lists the variables as NAME=VALUE, sorted.
func (e Env) Pairs() []string {
	pairs := make([]string, 0, len(e))
	for name, value := range e {
		pairs = append(pairs, name+"="+value)
	}
	slices.Sort(pairs)
	return pairs
}

// LookPath finds a program as a shell in dir would, or returns "". A file that is there
// but not executable is still returned, so that the exec is tried, refused and recorded.
func LookPath(name, dir string, env Env) string {
	if strings.Contains(name, "/") {
		if _, err := os.Stat(resolve(dir, name)); errors.Is(err, fs.ErrNotExist) {
			return ""
		}
		return name
	}
	var unusable string
	for _, folder := range filepath.SplitList(env["PATH"]) {
		path := resolve(dir, filepath.Join(folder, name))
		info, err := os.Stat(path)
		switch {
		case err != nil || info.IsDir():
		case info.Mode()&0o111 != 0:
			return path
		case unusable == "":
			unusable = path
		}
	}
	return unusable
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// Exec calls exec for program. As execvp does, it hands a script with no #! line to the shell.
func Exec(program string, cmd control.Command, exec func(program string, args []string) error) error {
	err := exec(program, cmd.Args)
	if errors.Is(err, unix.ENOEXEC) && isText(resolve(cmd.Dir, program)) {
		return exec("/bin/sh", slices.Concat([]string{"sh", program}, cmd.Args[1:]))
	}
	return err
}

func isText(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make([]byte, 80)
	n, _ := f.Read(head)
	return !slices.Contains(head[:n], 0)
}
