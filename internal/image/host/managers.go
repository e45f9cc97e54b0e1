package host

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// manager is a tool that keeps other tools in a folder of its own.
type manager struct {
	variable string   // names the folder, when it is not a usual one
	folders  []string // the usual ones; "~" is the home folder, "$DATA" the XDG data folder
	sign     string   // an entry that proves a folder to be this manager's
	parts    []string // what to show of it; nil is all
	installs string   // a pattern for the installations in it
	// command, if on PATH, needs the folder even though PATH does not lead there.
	command string
}

var managers = []manager{
	{variable: "PYENV_ROOT", folders: []string{"~/.pyenv"}, sign: "versions", installs: "versions/*"},
	{variable: "RBENV_ROOT", folders: []string{"~/.rbenv"}, sign: "versions", installs: "versions/*"},
	{variable: "NODENV_ROOT", folders: []string{"~/.nodenv"}, sign: "versions", installs: "versions/*"},
	{variable: "GOENV_ROOT", folders: []string{"~/.goenv"}, sign: "versions"},
	{variable: "NVM_DIR", folders: []string{"~/.nvm", "~/.config/nvm"}, sign: "versions/node", installs: "versions/node/*"},
	{variable: "FNM_DIR", folders: []string{"$DATA/fnm", "~/.fnm"}, sign: "node-versions", installs: "node-versions/*/installation"},
	{variable: "VOLTA_HOME", folders: []string{"~/.volta"}, sign: "tools/image", installs: "tools/image/node/*"},
	{variable: "PNPM_HOME", folders: []string{"$DATA/pnpm"}, sign: "pnpm", parts: []string{"pnpm", "pnpx", ".tools", "global"}},
	{variable: "ASDF_DATA_DIR", folders: []string{"~/.asdf"}, sign: "installs", installs: "installs/*/*"},
	{variable: "MISE_DATA_DIR", folders: []string{"$DATA/mise"}, sign: "installs", installs: "installs/*/*", command: "mise"},
	{variable: "RUSTUP_HOME", folders: []string{"~/.rustup"}, sign: "toolchains", command: "rustup"},
	{variable: "UV_PYTHON_INSTALL_DIR", folders: []string{"$DATA/uv/python"}, sign: ".lock", installs: "*", command: "uv"},
	{variable: "UV_TOOL_DIR", folders: []string{"$DATA/uv/tools"}, sign: ".lock", installs: "*"},
	{
		variable: "PIPX_HOME", folders: []string{"$DATA/pipx", "~/.local/pipx"}, sign: "venvs",
		parts: []string{"venvs", "shared"}, installs: "venvs/*",
	},
	{
		variable: "SDKMAN_DIR", folders: []string{"~/.sdkman"}, sign: "candidates",
		parts: []string{"candidates"}, installs: "candidates/maven/*",
	},
	// Homebrew's var and most of its etc contain the data and settings of servers.
	{variable: "HOMEBREW_PREFIX", folders: []string{"/home/linuxbrew/.linuxbrew", "~/.linuxbrew"}, sign: "Cellar",
		parts: []string{"bin", "sbin", "lib", "include", "share", "opt", "Cellar", "etc/openssl@3", "etc/ca-certificates"}},
	{folders: []string{"/opt/google/chrome"}, sign: "chrome", command: "google-chrome"},
}

// folderOn finds the manager's folder by its name in an entry of PATH. That is
// the only clue when it lies in another home than the caller's, as under sudo.
func (m *manager) folderOn(search string) string {
	name, ok := strings.CutPrefix(m.folders[0], "~")
	if before, _, found := strings.Cut(search, name+"/"); ok && found {
		return before[strings.LastIndexByte(before, ':')+1:] + name
	}
	return ""
}

type foundManager struct {
	*manager
	name, real string // its folder, as the caller spells it and as it is
	shown      bool
}

func (p *planner) findManagers() {
	data := cmp.Or(p.caller.Getenv("XDG_DATA_HOME"), p.caller.Home+"/.local/share")
	search := p.caller.Getenv("PATH")
	for i := range managers {
		m := &managers[i]
		for _, name := range append([]string{p.caller.Getenv(m.variable), m.folderOn(search)}, m.folders...) {
			if rest, ok := strings.CutPrefix(name, "~"); ok {
				name = p.caller.Home + rest
			} else if rest, ok := strings.CutPrefix(name, "$DATA"); ok {
				name = data + rest
			}
			if at := p.resolve(name); at.isDir() && p.has(at.real, m.sign) && p.mayShow(at) {
				p.managers = append(p.managers, foundManager{manager: m, name: path.Clean(name), real: at.real})
				break
			}
		}
	}
}

// showManagerOf shows the manager whose folder contains a real path, if one does.
func (p *planner) showManagerOf(real string) bool {
	i := slices.IndexFunc(p.managers, func(m foundManager) bool { return within(real, m.real) })
	if i >= 0 {
		p.showManager(&p.managers[i])
	}
	return i >= 0
}

func (p *planner) showManager(m *foundManager) {
	if m.shown {
		return
	}
	m.shown = true
	if m.parts == nil {
		p.show(m.name)
	}
	for _, part := range m.parts {
		p.show(m.name + "/" + part)
	}
	p.prefixes = append(p.prefixes, m.real)
	if m.installs != "" {
		p.prefixes = append(p.prefixes, p.glob(m.real, m.installs)...)
	}
	switch m.variable {
	case "PYENV_ROOT":
		// After each `pip install` this hook would fail on the read-only shims.
		p.unwanted = append(p.unwanted, m.real+"/pyenv.d/exec/pip-rehash.bash")
	case "ASDF_DATA_DIR":
		p.show(p.caller.Home + "/.tool-versions")
	case "MISE_DATA_DIR":
		p.miseVersions()
	}
}

// miseVersions hands mise the caller's default versions as a system setting.
// The rest of that file stays out: people keep secrets in its [env] table.
func (p *planner) miseVersions() {
	config := cmp.Or(p.caller.Getenv("XDG_CONFIG_HOME"), p.caller.Home+"/.config")
	data, _ := p.read(p.resolve(config + "/mise/config.toml"))
	tools, inTools := "[tools]\n", false
	for line := range strings.Lines(string(data)) {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			inTools = line == "[tools]"
		} else if inTools && isVersionLine(line) {
			tools += line + "\n"
		}
	}
	p.file("/etc/mise/config.toml", tools)
}

func isVersionLine(line string) bool {
	return strings.Contains(line, "=") && !strings.ContainsAny(line, "{}") && !strings.Contains(line, "://") &&
		strings.Count(line, "[") == strings.Count(line, "]")
}

// toolEnvironment is what the toolchains that are shown need to find
// themselves. Variables that place a cache, such as CARGO_HOME and GOPATH, are
// left out, so that caches land in the writable home folder.
func (p *planner) toolEnvironment() []string {
	var env []string
	for _, m := range p.managers {
		if m.shown && m.variable != "" {
			env = append(env, m.variable+"="+cmp.Or(p.spelling(m.name), p.inside(m.real)))
		}
	}
	for _, name := range []string{
		"GOROOT", "JAVA_HOME", "MAVEN_HOME", "GRADLE_HOME", "DOTNET_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX",
		"CONDA_EXE", "ASDF_DIR", "NVM_BIN", "LOCALE_ARCHIVE", "TZDIR", "NIX_LD",
	} {
		value := p.caller.Getenv(name)
		if inside := p.spelling(value); inside != "" {
			env = append(env, name+"="+inside)
		} else if at := p.resolve(value); at.isDir() && p.spelling(at.real+"/bin") != "" {
			env = append(env, name+"="+p.inside(at.real)) // shown part by part
		}
	}
	return append(env, p.caller.Settings(
		"PYENV_VERSION", "RBENV_VERSION", "NODENV_VERSION", "GOENV_VERSION", "RUSTUP_TOOLCHAIN", "CONDA_DEFAULT_ENV")...)
}
