package host

import (
	"io/fs"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// apt lets root of a sandbox install packages into an ephemeral root. The
// logins and proxy settings of /etc/apt stay out.
func (p *planner) apt() {
	if !p.caller.SandboxRoot || !p.has("/var/lib/dpkg", "status") {
		return
	}
	for _, pattern := range []string{"sources.list", "sources.list.d/*.list", "sources.list.d/*.sources"} {
		for _, name := range p.glob("/etc/apt", pattern) {
			at := p.resolve(name)
			if data, ok := p.read(at); ok && at.isPublic() {
				p.file(name, withoutLogins(string(data)))
			}
		}
	}
	for _, pattern := range []string{
		"etc/apt/trusted.gpg", "etc/apt/trusted.gpg.d/*", "etc/apt/keyrings/*", "etc/apt/preferences.d/*", "etc/debconf.conf",
		"var/lib/dpkg/status", "var/lib/dpkg/arch", "var/lib/dpkg/diversions", "var/lib/dpkg/triggers/*",
	} {
		for _, name := range p.glob("/", pattern) {
			p.etcFile(name, p.resolve(name))
		}
	}
	p.etcFolder("/var/lib/dpkg/info")
	p.etcFolder("/var/lib/dpkg/alternatives")
	for _, dir := range []string{
		"/etc/apt/apt.conf.d", "/etc/apt/preferences.d", "/var/lib/dpkg/updates", "/var/lib/apt/lists/partial",
		"/var/cache/apt/archives/partial", "/var/cache/debconf", "/var/log/apt",
	} {
		p.plan.Files = append(p.plan.Files, rootfs.File{Path: dir, Mode: fs.ModeDir | 0o755})
	}
}

// withoutLogins drops the comments of a list of sources, and the user and
// password from each address.
func withoutLogins(sources string) string {
	var out strings.Builder
	for line := range strings.Lines(sources) {
		line, _, commented := strings.Cut(line, "#")
		if commented && strings.TrimSpace(line) == "" {
			continue // an empty line would end a stanza
		}
		words := strings.Split(strings.TrimRight(line, " \n"), " ")
		for i, word := range words {
			scheme, rest, _ := strings.Cut(word, "://")
			authority, _, _ := strings.Cut(rest, "/")
			if at := strings.LastIndexByte(authority, '@'); at >= 0 {
				words[i] = scheme + "://" + rest[at+1:]
			}
		}
		out.WriteString(strings.Join(words, " ") + "\n")
	}
	return out.String()
}
