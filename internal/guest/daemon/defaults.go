package daemon

import (
	"cmp"
	"encoding/json"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// defaults are what a call gets unless it says otherwise. The host posts them to /init.
type defaults struct {
	Vars child.Env `json:"envVars"`
	// User is spelt as in a Dockerfile.
	User    string `json:"defaultUser"`
	Workdir string `json:"defaultWorkdir"`
}

// initialise keeps whatever the request does not name, so a sandbox that is restored
// from a template's memory has the template's defaults under its client's.
func (d *daemon) initialise(w http.ResponseWriter, r *http.Request) error {
	var given defaults
	if err := json.NewDecoder(r.Body).Decode(&given); err != nil {
		return invalid("reading the defaults: %v", err)
	}
	if err := checkVariables(given.Vars); err != nil {
		return err
	}
	d.mu.Lock()
	d.defaults = defaults{
		Vars:    d.defaults.Vars.With(given.Vars),
		User:    cmp.Or(given.User, d.defaults.User),
		Workdir: cmp.Or(given.Workdir, d.defaults.Workdir),
	}
	d.mu.Unlock()
	if who, err := d.userNamed(""); err == nil { // otherwise each call says what is wrong
		d.code.SetDir(d.resolve(who, ""))
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (d *daemon) currentDefaults() defaults {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.defaults
}

// resolve follows E2B: only an empty path means the default folder, and a relative one starts at the user's home.
func (d *daemon) resolve(who *account, name string) string {
	return who.resolve(cmp.Or(name, d.currentDefaults().Workdir))
}

func checkVariables(vars child.Env) error {
	for name, value := range vars {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return invalid("the variable %q is not valid: a name is not empty and has no =, and nothing has a NUL", name)
		}
	}
	return nil
}

// environment is the variables of a command that who runs in dir, with its own on top.
func (d *daemon) environment(who *account, dir string, own child.Env) child.Env {
	env := child.ParseEnv(d.Env).With(who.login(), d.currentDefaults().Vars, child.Env{"PWD": dir})
	env["PATH"] = d.searchPath(env["PATH"], who)
	env = env.With(own)
	env[control.KeptPath] = env["PATH"]
	return env
}

var systemFolders = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// searchPath adds our own folders to a PATH. What the user installs comes before the
// system's programs, and after whatever the image has put first, such as a virtual environment.
func (d *daemon) searchPath(given string, who *account) string {
	folders := filepath.SplitList(given)
	add := func(at int, folder string) {
		if !slices.Contains(folders, folder) {
			folders = slices.Insert(folders, at, folder)
		}
	}
	add(len(folders), control.FallbackFolder)
	add(slices.IndexFunc(folders, func(folder string) bool {
		return slices.Contains(systemFolders, folder) || folder == control.FallbackFolder
	}), who.resolve(".local/bin"))
	if d.isRoot {
		add(0, path.Dir(control.SudoPath))
	}
	return strings.Join(folders, ":")
}
