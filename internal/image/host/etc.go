package host

import (
	"io/fs"
	"path"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// maxCopy is the size above which mounting a file is cheaper than copying it.
const maxCopy = 32 << 10

// etcFiles are the files of the real /etc that ordinary tools need and that say
// nothing about the machine's users, services or network.
var etcFiles = []string{
	// The loader and the C library.
	"ld.so.cache", "ld.so.conf", "ld.so.conf.d/*.conf", "ld-musl-x86_64.path", "ld-musl-aarch64.path",
	"services", "protocols", "locale.alias", "timezone",
	// Which system this is.
	"os-release", "lsb-release", "debian_version", "redhat-release", "fedora-release", "alpine-release", "arch-release",
	// TLS. Private keys live beside these, so no folder is taken whole.
	"ssl/openssl.cnf", "ssl/cert.pem", "ssl/ca-bundle.pem", "pki/tls/openssl.cnf", "pki/tls/cert.pem",
	// Tools.
	"inputrc", "shells", "mime.types", "manpath.config", "man_db.conf", "vimrc", "virc", "vim/vimrc*", "nanorc",
	"ssh/ssh_config", "ssh/ssh_config.d/*.conf", "ssh/ssh_known_hosts",
	"python3/debian_config", "maven/m2.conf", "maven/logging/*", "R/Renviron", "R/ldpaths", "R/Makeconf",
	"chromium.d/*", "chromium/master_preferences", "chromium/initial_preferences", "chromium/chromium.conf",
}

// etcFolders are taken whole.
var etcFolders = []string{
	"alternatives", "fonts", "java", "crypto-policies", "ssl/certs", "ca-certificates/extracted",
	"pki/tls/certs", "pki/ca-trust/extracted", "pki/java",
}

// profile stands in for the host's, which would reset PATH in a login shell and
// may export anything.
const profile = `[ -n "${BASH_VERSION-}" ] && [ -n "${PS1-}" ] && . /etc/bash.bashrc
true
`

const bashrc = `[ -n "${PS1-}" ] && PS1='\u@\h:\w\$ '
true
`

func (p *planner) etc(shell string) {
	p.plan.Files = append(p.plan.Files, p.caller.Etc(identity.Account{Home: p.plan.Home, Shell: shell}, identity.Existing{})...)
	p.file("/etc/profile", profile)
	p.file("/etc/bash.bashrc", bashrc)
	p.link("/etc/mtab", "/proc/self/mounts")
	for _, entry := range p.list("/etc") {
		switch name := "/etc/" + entry; {
		case strings.HasPrefix(name, "/etc/java") && name != "/etc/java":
			p.etcFolder(name)
		case strings.HasPrefix(name, "/etc/python3."):
			p.etcFile(name+"/sitecustomize.py", p.resolve(name+"/sitecustomize.py"))
		}
	}
	// NixOS fills the folders of /etc with links that lead through this one.
	if static := p.resolve("/etc/static"); within(static.real, "/nix/store") {
		p.link("/etc/static", static.real)
	}
	for _, name := range etcFolders {
		p.etcFolder("/etc/" + name)
	}
	for _, pattern := range etcFiles {
		for _, name := range p.glob("/etc", pattern) {
			p.etcFile(name, p.resolve(name))
		}
	}
	p.timeZone()
	p.terminal()
}

func (p *planner) file(name, text string) {
	p.plan.Files = append(p.plan.Files, rootfs.File{Path: name, Data: []byte(text)})
}

func (p *planner) link(name, target string) {
	p.plan.Links = append(p.plan.Links, rootfs.Link{Path: name, Target: target})
}

func (p *planner) etcFolder(name string) {
	if at := p.resolve(name); at.isDir() && at.isPublic() && !p.planted(at) && !p.isCommon(at.real) {
		p.bind(at.real, name)
	}
}

// etcFile puts a file at name. Only what every user can read is taken, so that
// root's sandbox learns no more than anyone's.
func (p *planner) etcFile(name string, at place) {
	if !at.isFile() || !at.isPublic() || p.planted(at) || p.shows(name) {
		return
	}
	if p.lstat(name).target != "" && p.shows(at.real) && !within(at.real, p.home) {
		p.link(name, at.real)
	} else if data, ok := p.read(at); ok {
		p.plan.Files = append(p.plan.Files, rootfs.File{Path: name, Data: data, Mode: fs.FileMode(at.mode) & 0o755})
	} else if at.size > maxCopy {
		p.bind(at.real, name)
	}
}

// timeZone keeps /etc/localtime's link as it is, since programs read the
// zone's name from it.
func (p *planner) timeZone() {
	const name = "/etc/localtime"
	if target := p.lstat(name).target; strings.Contains(target, "/usr/share/zoneinfo/") {
		p.link(name, target)
		return
	}
	p.etcFile(name, p.resolve(name))
}

// terminal copies the description of the caller's terminal if it is not among
// the system's, as with terminals that bring their own.
func (p *planner) terminal() {
	term := p.caller.Getenv("TERM")
	if term == "" || term[0] == '.' || strings.Contains(term, "/") {
		return
	}
	entry := path.Join(term[:1], term)
	dirs := append([]string{p.caller.Getenv("TERMINFO"), p.caller.Home + "/.terminfo"},
		strings.Split(p.caller.Getenv("TERMINFO_DIRS"), ":")...)
	for _, dir := range append(dirs, "/etc/terminfo") {
		at := p.resolve(path.Join(dir, entry))
		data, _ := p.read(at)
		magic := string(data[:min(2, len(data))])
		if (magic == "\x1a\x01" || magic == "\x1e\x02") && !p.planted(at) {
			p.file("/etc/terminfo/"+entry, string(data))
			return
		}
	}
}
