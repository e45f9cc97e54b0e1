package host

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/rootfs"
)

// keyPlaces are the parts of a home folder known to hold credentials. Nothing
// in or around them is a toolchain, whatever PATH says.
var keyPlaces = []string{
	".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".pki", ".mozilla",
	".netrc", ".git-credentials", ".npmrc", ".pypirc", ".m2", ".cargo/credentials.toml",
	".config/gcloud", ".config/gh", ".config/git", ".local/share/keyrings", ".local/state/glassroom",
}

// neverShown hold the machine's settings, devices and sockets.
var neverShown = []string{"/etc", "/proc", "/sys", "/dev", "/run", "/boot", "/snap"}

// commonFolders hold many unrelated things, so none is one tool's own.
var commonFolders = []string{
	"/", "/home", "/root", "/opt", "/srv", "/mnt", "/media", "/tmp",
	"/var", "/var/lib", "/var/tmp", "/var/log", "/var/home", "/nix",
}

func (p *planner) findPrivate() {
	if p.home == "" {
		return
	}
	for _, name := range keyPlaces {
		name = p.home + "/" + name
		p.private = append(p.private, name)
		if at := p.resolve(name); at.exists() && at.real != name {
			p.private = append(p.private, at.real)
		}
	}
}

// isCommon reports whether a folder is too wide to belong to a toolchain.
func (p *planner) isCommon(dir string) bool {
	return slices.Contains(commonFolders, dir) || path.Dir(dir) == "/home" || within(p.home, dir)
}

// planted reports whether the way to a place leads through something that a
// sandbox may have written.
func (p *planner) planted(at place) bool {
	return withinAny(at.real, p.project, p.state) ||
		slices.ContainsFunc(at.links, func(link string) bool { return withinAny(link, p.project, p.state) })
}

// mayShow is the one check that everything found through the caller's
// environment must pass.
func (p *planner) mayShow(at place) bool {
	const dropBox = 0o1002 // sticky and writable by all, like /tmp
	switch {
	case !at.isDir() && !at.isFile(), at.mode&dropBox == dropBox:
		return false
	case p.planted(at), p.isCommon(at.real):
		return false
	case withinAny(at.real, neverShown...) && !within(at.real, p.home):
		return false
	}
	return !slices.ContainsFunc(p.private, func(keys string) bool {
		return within(at.real, keys) || within(keys, at.real)
	})
}

// mayMountAt reports whether a second path to a toolchain is free inside.
func (p *planner) mayMountAt(target string) bool {
	return !p.isCommon(target) && !within(p.plan.Home, target) && !withinAny(target, neverShown...) &&
		!within(p.project, target) && !within(target, p.project)
}

// secretsOfPrefix lists where tools keep passwords and tokens in the folder
// that they are installed in, by the entry of that folder which leads there.
func secretsOfPrefix(entry string) []string {
	switch entry {
	case "pip.conf", ".npmrc", "npmrc", ".yarnrc", ".yarnrc.yml", ".condarc", "condarc", "condarc.d", ".mambarc",
		"credentials", "credentials.toml", ".netrc", ".pypirc", ".env":
		return []string{entry}
	case "etc":
		return []string{"etc/npmrc", "etc/pip.conf", "etc/gitconfig", "etc/gemrc"}
	case "conf":
		return []string{"conf/settings.xml"}
	case "cargo":
		return []string{"cargo/credentials", "cargo/credentials.toml", "cargo/config.toml"}
	case "conda-meta":
		return []string{"conda-meta/state", "conda-meta/history", "etc/conda/activate.d/env_vars.sh", "pkgs"}
	}
	return nil
}

// blankSecrets covers what must stay unseen in the folders that are shown.
func (p *planner) blankSecrets() {
	secrets := append([]string{p.state, p.project}, p.unwanted...)
	if p.home != p.plan.Home {
		secrets = append(secrets, p.home)
	}
	if cargo := p.caller.Getenv("CARGO_HOME"); cargo != "" {
		secrets = append(secrets, cargo+"/credentials", cargo+"/credentials.toml", cargo+"/config.toml")
	}
	slices.Sort(p.prefixes)
	for _, prefix := range slices.Compact(p.prefixes) {
		for _, entry := range p.list(prefix) {
			for _, name := range secretsOfPrefix(entry) {
				secrets = append(secrets, prefix+"/"+name)
			}
		}
	}
	var blanks []rootfs.File
	for _, name := range secrets {
		blanks = append(blanks, p.blanksFor(name)...)
	}
	// In this order a folder comes before what is in it.
	slices.SortFunc(blanks, func(a, b rootfs.File) int { return strings.Compare(a.Path, b.Path) })
	var covered []string
	for _, blank := range blanks {
		if !withinAny(blank.Path, covered...) {
			covered = append(covered, blank.Path)
			p.plan.Files = append(p.plan.Files, blank)
		}
	}
}

// blanksFor returns an empty stand-in for each path at which name is shown.
func (p *planner) blanksFor(name string) []rootfs.File {
	at := p.resolve(name)
	var blank rootfs.File
	switch {
	case at.isDir():
		blank.Mode = fs.ModeDir | 0o755
	case !at.isFile():
		return nil
	case path.Base(name) == "settings.xml":
		blank.Data = []byte("<settings/>\n") // Maven refuses an empty file
	}
	var blanks []rootfs.File
	for _, b := range p.plan.Binds {
		if !within(at.real, b.Source) {
			continue
		}
		if blank.Path = b.Target + at.real[len(b.Source):]; p.covers(b, blank.Path) {
			blanks = append(blanks, blank)
		}
	}
	return blanks
}
