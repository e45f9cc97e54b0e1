package presets

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
)

// Caller is the user whose tools and keys the presets go by.
type Caller struct {
	// Env has the caller's NAME=VALUE pairs.
	Env  []string
	Home string
	// Project is the project's folder, free of symbolic links, or empty.
	Project string
	// Etc is the system's configuration folder, /etc.
	Etc string
	// StateDir is where tools' answers are remembered. Empty remembers none.
	StateDir string
}

// getenv returns the first of the variables that has a value.
func (c Caller) getenv(names ...string) string {
	for _, name := range names {
		if value := environ.Get(c.Env, name); value != "" {
			return value
		}
	}
	return ""
}

func (c Caller) configHome() string {
	if dir := c.getenv("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(c.Home, ".config")
}

func (c Caller) dataHome() string {
	if dir := c.getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(c.Home, ".local/share")
}

// outside resolves a path that exists and that the project cannot have written.
// For any other it returns "".
func (c Caller) outside(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		path = filepath.Join(c.Home, rest)
	}
	target, err := filepath.EvalSymlinks(path)
	dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil || !filepath.IsAbs(path) || project.Contains(c.Project, target) || project.Contains(c.Project, dir) {
		return ""
	}
	return target
}

// read returns the text of a configuration file, or "" if it cannot be had.
func (c Caller) read(path ...string) string {
	data, _ := project.ReadFile(c.outside(filepath.Join(path...)), 1<<20)
	return strings.TrimPrefix(string(data), "\ufeff")
}

// path is the caller's PATH without the project's folders, such as .venv/bin.
func (c Caller) path() []string {
	return slices.DeleteFunc(filepath.SplitList(c.getenv("PATH")), func(dir string) bool { return c.outside(dir) == "" })
}

// tool finds the first of the programs that the caller has, or returns "".
func (c Caller) tool(names ...string) string {
	dirs := c.path()
	for _, name := range names {
		for _, dir := range dirs {
			file := filepath.Join(dir, name)
			if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && c.outside(file) != "" {
				return file
			}
		}
	}
	return ""
}

// uses reports whether the caller has one of the programs, or the project has
// their lock file: an image may bring the program. The file is not read.
func (c Caller) uses(lock string, programs ...string) bool {
	_, err := os.Lstat(filepath.Join(c.Project, lock))
	return c.Project != "" && err == nil || c.tool(programs...) != ""
}

const askTimeout = 20 * time.Second

// ask runs a tool for one of its built-in defaults. It runs in /, with little
// of the caller's environment, so that no project's configuration is in reach.
func (c Caller) ask(ctx context.Context, tool string, args ...string) (string, error) {
	return c.remember(tool, strings.Join(args, " "), func() (string, error) {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		cmd := exec.CommandContext(ctx, tool, args...)
		cmd.Dir, cmd.WaitDelay = "/", time.Second
		cmd.Env = []string{"PATH=" + strings.Join(c.path(), ":"), "GOTOOLCHAIN=local", "NO_COLOR=1"}
		if c.outside(c.Home) != "" {
			cmd.Env = append(cmd.Env, "HOME="+c.Home)
		}
		// Version managers need these to find the real tool.
		for _, name := range []string{"PYENV_ROOT", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "VOLTA_HOME",
			"NODENV_ROOT", "GOENV_ROOT"} {
			if dir := c.outside(c.getenv(name)); dir != "" {
				cmd.Env = append(cmd.Env, name+"="+dir)
			}
		}
		out, err := cmd.Output()
		if err != nil {
			return "", fmt.Errorf("ask %s for its default registry: %w", tool, err)
		}
		return strings.TrimSpace(string(out)), nil
	})
}

// answer is the stored form of what remember keeps.
type answer struct {
	Version int    `json:"version"`
	Tool    string `json:"tool"`
	Text    string `json:"text"`
}

// remember keeps what is slow to learn from a tool until its file changes. An
// entry that cannot be used is learned again.
func (c Caller) remember(tool, question string, learn func() (string, error)) (string, error) {
	info, err := os.Stat(tool)
	if err != nil || c.StateDir == "" {
		return learn()
	}
	want := answer{Version: 1, Tool: fmt.Sprint(c.outside(tool), info.Size(), info.ModTime().UnixNano())}
	file := filepath.Join(c.StateDir, "cache", "presets", fmt.Sprintf("%x.json", sha256.Sum256([]byte(tool+"\x00"+question))))
	var kept answer
	if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &kept) == nil &&
		kept.Version == want.Version && kept.Tool == want.Tool {
		return kept.Text, nil
	}
	// An address with credentials in it must not reach the disk.
	if want.Text, err = learn(); err == nil && !strings.Contains(want.Text, "@") && !strings.Contains(want.Text, "/t/") {
		data, _ := json.Marshal(want)
		_ = store.WriteFile(file, data) // without the cache the next run is only slower
	}
	return want.Text, err
}

// netrc returns the login for a host in the caller's .netrc, which Go and pip
// read.
func (c Caller) netrc(host string) (login, password string) {
	file := cmp.Or(c.getenv("NETRC"), filepath.Join(c.Home, ".netrc"))
	words, found := strings.Fields(c.read(file)), false
	for i := 0; i+1 < len(words); i++ {
		switch word, next := words[i], words[i+1]; {
		case found && (word == "machine" || word == "default" || word == "macdef"):
			return login, password
		case word == "machine":
			found = strings.EqualFold(next, host)
		case found && word == "login":
			login = next
		case found && word == "password":
			password = next
		default:
			continue
		}
		i++
	}
	return login, password
}

// settings reads lines of key=value into a map, over what it contains. A key in a
// [section] is prefixed with "section.", and an indented line that follows a
// key continues its value.
func settings(into map[string]string, text string) {
	var section, last string
	for raw := range strings.Lines(text) {
		line := strings.TrimSpace(raw)
		key, value, isPair := strings.Cut(line, "=")
		indented := raw[0] == ' ' || raw[0] == '\t'
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case line[0] == '[':
			section, last = strings.Trim(line, "[] ")+".", ""
		case indented && last != "" && section != "" && (!isPair || strings.Contains(key, "://")):
			into[last] = strings.TrimSpace(into[last] + " " + line)
		case isPair:
			last = section + strings.TrimSpace(key)
			into[last] = strings.Trim(strings.TrimSpace(value), `"'`)
		}
	}
}
