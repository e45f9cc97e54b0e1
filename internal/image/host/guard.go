package host

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

// neverShown contain the machine's settings, devices and sockets.
var neverShown = []string{"/etc", "/proc", "/sys", "/dev", "/run", "/boot", "/snap"}

// commonFolders contain many unrelated things, so none is one tool's own.
var commonFolders = []string{
	"/", "/home", "/root", "/opt", "/srv", "/mnt", "/media", "/tmp",
	"/var", "/var/lib", "/var/tmp", "/var/log", "/var/home", "/nix",
}

// findPrivate notes where credentials are kept. Nothing in or around those places is a toolchain, whatever PATH says.
func (p *planner) findPrivate() {
	if p.home == "" {
		return
	}
	for _, name := range append([]string{".local/state/glassroom"}, hide.HomePlaces...) {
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

// secretsOfPrefix lists what may contain passwords and tokens in the folder that tools are installed in.
// A toolchain is too large to search, so that is its top and the folders where settings are kept.
func (p *planner) secretsOfPrefix(prefix string) (secrets []string) {
	var add func(dir string)
	add = func(dir string) {
		for _, entry := range p.list(dir) {
			switch name := dir + "/" + entry; {
			case entry == "condarc.d":
				secrets = append(secrets, name)
			case entry == "conda-meta":
				secrets = append(secrets, name+"/state", name+"/history", dir+"/etc/conda/activate.d/env_vars.sh", dir+"/pkgs")
			case dir == prefix && (entry == "etc" || entry == "conf" || entry == "cargo"):
				add(name)
			case isSettings(name) && p.resolve(name).isFile():
				secrets = append(secrets, name)
			}
		}
	}
	add(prefix)
	return secrets
}

// isSettings leaves out the names that toolchains give to files of their own, such as certificates.
func isSettings(name string) bool {
	return hide.ByName(name) >= hide.Settings && path.Ext(name) != ".pem" && path.Base(name) != "go.env" && path.Base(name) != "config"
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
		secrets = append(secrets, p.secretsOfPrefix(prefix)...)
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
