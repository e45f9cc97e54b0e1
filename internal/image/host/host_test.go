package host

import (
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

const (
	home   = "/home/ada"
	debian = `/usr/bin/bash* /usr/lib/libc /bin->usr/bin /lib->usr/lib /etc/shadow /etc/npmrc /etc/ssl/private/key /etc/ssh/ssh_host_key
		~/.ssh/id* ~/.ssh/bin/x* ~/.npmrc ~/notes ~/.local/share/keyrings/k ~/.local/state/glassroom/bin/x* ~/project/.env`
)

func expand(s string) string { return strings.ReplaceAll(s, "~", home) }

// machine is a made-up host, and the sandbox that a plan makes of it.
type machine struct {
	*testing.T
	root string
	plan rootfs.Plan
}

// newMachine makes the files that layout lists: "a" holds its own name, "a*" is
// a program, "a!" is private, "a->b" is a link.
func newMachine(t *testing.T, layout string) *machine {
	m := &machine{T: t, root: t.TempDir()}
	for spec := range strings.FieldsSeq(expand(layout)) {
		name, target, isLink := strings.Cut(strings.TrimRight(spec, "*!"), "->")
		err := os.MkdirAll(m.root+path.Dir(name), 0o755)
		switch {
		case err != nil:
		case isLink:
			err = os.Symlink(target, m.root+name)
		case strings.HasSuffix(spec, "*"):
			err = os.WriteFile(m.root+name, []byte(name), 0o755)
		case strings.HasSuffix(spec, "!"):
			err = os.WriteFile(m.root+name, []byte(name), 0o600)
		default:
			err = os.WriteFile(m.root+name, []byte(name), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return m
}

func callerWith(env string) identity.Caller {
	return identity.Caller{
		Env: strings.Fields(expand(env)), Home: home, User: "ada", State: home + "/.local/state/glassroom", Project: home + "/project",
	}
}

// start plans, and checks what the jail relies on.
func (m *machine) start(caller identity.Caller) {
	m.plan = planUnder(m.root, caller)
	for i, b := range m.plan.Binds {
		if at := newDisk("").resolve(b.Source); !at.exists() || within(at.real, m.root) && at.real != b.Source {
			m.Errorf("%s is missing or behind a link", b.Source)
		}
		for _, other := range m.plan.Binds[:i] {
			if within(b.Target, other.Target) && !within(b.Target, m.plan.Home) {
				m.Errorf("%s is mounted within %s", b.Target, other.Target)
			}
		}
	}
	for _, l := range m.plan.Links {
		if within(l.Path, m.plan.Home) {
			m.Errorf("the link %s is in the home folder", l.Path)
		}
	}
}

// read does what opening a file in the sandbox would. A missing file is empty.
func (m *machine) read(name string) string {
	at, rest := "/", strings.Split(name, "/")
	var content string
	for steps := 0; len(rest) > 0 && steps < 200; steps++ {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		var target string
		if content, target = m.lookUp(next); target == "" {
			at = next
		} else if rest = append(strings.Split(target, "/"), rest...); path.IsAbs(target) {
			at = "/"
		}
	}
	return content
}

func (m *machine) lookUp(name string) (content, target string) {
	for _, f := range m.plan.Files {
		if within(name, f.Path) {
			return string(f.Data), ""
		}
	}
	for _, l := range m.plan.Links {
		if l.Path == name {
			return "", l.Target
		}
	}
	for _, b := range slices.Backward(m.plan.Binds) {
		if within(name, b.Target) && within(name, m.plan.Home) == within(b.Target, m.plan.Home) {
			source := b.Source + name[len(b.Target):]
			if target, err := os.Readlink(source); err == nil {
				return "", target
			}
			data, _ := os.ReadFile(source)
			return string(data), ""
		}
	}
	return "", ""
}

func (m *machine) getenv(name string) string { return identity.Caller{Env: m.plan.Env}.Getenv(name) }

// expect takes absolute paths, and names of commands to find on PATH.
func (m *machine) expect(there bool, names string) {
	m.Helper()
	for name := range strings.FieldsSeq(expand(names)) {
		places := []string{name}
		for dir := range strings.SplitSeq(m.getenv("PATH"), ":") {
			if !path.IsAbs(name) {
				places = append(places, dir+"/"+name)
			}
		}
		if slices.ContainsFunc(places, func(p string) bool { return strings.HasPrefix(m.read(p), "/") }) != there {
			m.Errorf("%s: want there = %v\nbinds %v\nenv %v", name, there, m.plan.Binds, m.plan.Env)
		}
	}
}

const neverThere = `/etc/shadow /etc/npmrc /etc/ssl/private/key /etc/ssh/ssh_host_key ~/.ssh/id ~/.ssh/bin/x ~/.npmrc ~/notes
	~/.local/share/keyrings/k ~/.local/state/glassroom/bin/x ~/project/.env`

func TestToolchains(t *testing.T) {
	// Files under hidden are made too, and must not be readable inside.
	for name, c := range map[string]struct{ layout, env, shown, hidden, variables string }{
		"pyenv": {"~/.pyenv/shims/python* ~/.pyenv/versions/3/lib/os.py", "PATH=~/.pyenv/shims PYENV_VERSION=3",
			"python ~/.pyenv/versions/3/lib/os.py", "~/.pyenv/versions/3/pip.conf ~/.pyenv/pyenv.d/exec/pip-rehash.bash", "PYENV_ROOT=~/.pyenv PYENV_VERSION=3"},
		"pyenv behind a link": {"~/.pyenv->/data/py /data/py/shims/python* /data/py/versions/3/x", "PATH=~/.pyenv/shims",
			"python ~/.pyenv/versions/3/x /data/py/versions/3/x", "/data/py/versions/3/pip.conf /data/other", ""},
		"pyenv of another home": {"/home/bob/.pyenv/shims/python* /home/bob/.pyenv/versions/3/x", "PATH=/bin:/home/bob/.pyenv/shims",
			"python /home/bob/.pyenv/versions/3/x", "/home/bob/notes", "PYENV_ROOT=/home/bob/.pyenv"},
		"nvm": {"~/.nvm/versions/node/v1/bin/npm->../lib/npm.js ~/.nvm/versions/node/v1/lib/npm.js*", "PATH=~/.nvm/versions/node/v1/bin",
			"npm", "~/.nvm/versions/node/v1/etc/npmrc ~/.nvm/.npmrc", "NVM_DIR=~/.nvm"},
		"fnm": {"/run/user/1/fnm/9->~/.local/share/fnm/node-versions/v1/installation ~/.local/share/fnm/node-versions/v1/installation/bin/node*",
			"PATH=/run/user/1/fnm/9/bin", "node", "/run/user/1/bus ~/.local/share/fnm/node-versions/v1/installation/etc/npmrc", ""},
		"volta": {"~/.volta/bin/node->volta-shim ~/.volta/bin/volta-shim* ~/.volta/tools/image/node/1/x", "PATH=~/.volta/bin",
			"node ~/.volta/tools/image/node/1/x", "", "VOLTA_HOME=~/.volta"},
		"asdf": {"~/.asdf/shims/node* ~/.asdf/installs/nodejs/1/x ~/.tool-versions", "PATH=~/.asdf/shims",
			"node ~/.tool-versions ~/.asdf/installs/nodejs/1/x", "~/.asdf/installs/nodejs/1/etc/npmrc", ""},
		"mise": {"~/.local/bin/mise* ~/.local/share/mise/shims/go->~/.local/bin/mise ~/.local/share/mise/installs/go/1/x",
			"PATH=~/.local/share/mise/shims:~/.local/bin", "go ~/.local/share/mise/installs/go/1/x", "~/.config/mise/config.toml", ""},
		"cargo": {"~/.cargo/bin/rustup* ~/.cargo/bin/cargo->rustup ~/.rustup/toolchains/s/x", "PATH=~/.cargo/bin CARGO_HOME=~/.cargo",
			"cargo ~/.rustup/toolchains/s/x", "~/.cargo/credentials.toml ~/.cargo/config.toml ~/.cargo/registry/x", "RUSTUP_HOME=~/.rustup CARGO_HOME="},
		"cargo in /usr": {"/usr/local/cargo/bin/cargo*", "PATH=/usr/local/cargo/bin", "cargo", "/usr/local/cargo/credentials.toml /usr/local/etc/npmrc", ""},
		"go": {"~/sdk/go/bin/go* ~/sdk/go/pkg/tool/x ~/sdk/go/src/fmt ~/go/bin/gopls*", "PATH=~/sdk/go/bin:~/go/bin GOROOT=~/sdk/go GOPROXY=https://u:p@x.test",
			"go gopls ~/sdk/go/src/fmt", "~/go/pkg/mod/x ~/go/src/x", "GOROOT=~/sdk/go GOPROXY="},
		"pipx and uv": {`~/.local/bin/ruff->~/.local/share/pipx/venvs/r/bin/ruff ~/.local/share/pipx/venvs/r/bin/ruff* ~/.local/share/pipx/venvs/r/pyvenv.cfg
			~/.local/share/pipx/venvs/r/bin/python->~/.local/share/uv/python/3/bin/python ~/.local/share/uv/python/3/bin/python* ~/.local/share/uv/python/.lock ~/.local/lib/site`,
			"PATH=~/.local/bin", "ruff ~/.local/share/pipx/venvs/r/bin/python ~/.local/lib/site", "~/.local/share/uv/credentials/c ~/.local/share/pipx/logs/l ~/.local/share/app/db", ""},
		"conda": {"~/conda/condabin/conda* ~/conda/conda-meta/x ~/conda/envs/e/bin/python* ~/conda/envs/e/conda-meta/x ~/conda/lib/l",
			"PATH=~/conda/envs/e/bin:~/conda/condabin CONDA_PREFIX=~/conda/envs/e", "python conda ~/conda/lib/l",
			"~/conda/.condarc ~/conda/pkgs/urls.txt ~/conda/envs/e/conda-meta/state", "CONDA_PREFIX=~/conda/envs/e"},
		"sdkman": {"~/.sdkman/candidates/java/17/bin/java* ~/.sdkman/candidates/java/current->17", "PATH=~/.sdkman/candidates/java/current/bin JAVA_HOME=~/.sdkman/candidates/java/current",
			"java", "~/.sdkman/candidates/maven/3/conf/settings.xml", "JAVA_HOME=~/.sdkman/candidates/java/current"},
		"homebrew": {"/home/linuxbrew/.linuxbrew/bin/jq->../Cellar/jq/bin/jq /home/linuxbrew/.linuxbrew/Cellar/jq/bin/jq*", "PATH=/home/linuxbrew/.linuxbrew/bin",
			"jq", "/home/linuxbrew/.linuxbrew/var/db /home/linuxbrew/.linuxbrew/etc/npmrc", ""},
		"bun and deno": {"~/.bun/bin/tsc->../install/global/node_modules/ts/bin/tsc ~/.bun/install/global/node_modules/ts/bin/tsc* ~/.bun/install/global/node_modules/dep/x ~/.deno/bin/deno*",
			"PATH=~/.bun/bin:~/.deno/bin", "tsc deno ~/.bun/install/global/node_modules/dep/x", "~/.bun/install/cache/x", ""},
		"chain of links": {"~/bin/t->~/apps/now/bin/t ~/apps/now->v1 ~/apps/v1/bin/t* ~/apps/v1/lib/l", "PATH=~/bin", "t ~/apps/v1/lib/l", "~/apps/v1/config ~/lib/x", ""},
		"link into /opt": {"/usr/local/bin/node->/opt/node/bin/node /opt/node/bin/node* /opt/node/lib/l", "", "node /opt/node/lib/l", "/opt/node/etc/npmrc /opt/app/config", ""},
		"loose programs": {"~/Downloads/tool*", "PATH=~/Downloads", "tool", "~/Downloads/tax.pdf", ""},
		"project's venv": {"~/project/.venv/bin/python->~/.pyenv/versions/3/bin/python ~/.pyenv/versions/3/bin/python*",
			"PATH=~/project/.venv/bin VIRTUAL_ENV=~/project/.venv", "~/.pyenv/versions/3/bin/python", "",
			"VIRTUAL_ENV=~/project/.venv PATH=~/project/.venv/bin:/usr/bin:/bin"},

		"wide entries":     {"~/run*", "PATH=/:~:~/.:~/..:/home:/etc:~/.ssh:~/.ssh/bin:~/.local:~/.local/share:~/.local/state/glassroom/bin:~/project", "", "~/.local/x", ""},
		"relative entries": {"~/bin/x*", "PATH=:.:bin:home/ada/bin::", "", "", "PATH=/usr/bin:/bin"},
		"bin is a link":    {"~/a/bin->~ ~/b/bin->/ ~/c/bin->~/.ssh ~/d/bin->bin", "PATH=~/a/bin:~/b/bin:~/c/bin:~/d/bin", "", "", "PATH=/usr/bin:/bin"},
		"lib is a link":    {"~/t/bin/t* ~/t/lib->~/Documents", "PATH=~/t/bin", "t", "~/Documents/x", ""},
		"links to secrets": {"~/bin/a->~/.ssh/id ~/bin/b->~/notes ~/bin/c->~ ~/bin/d->/etc/shadow ~/bin/e->~/.local/state/glassroom/bin/x", "PATH=~/bin", "", "", ""},
		"planted in the project": {"~/project/bin/x->~/other/bin/x ~/project/tools->~/other ~/bin/y->~/project/bin/x ~/other/bin/x*",
			"PATH=~/project/bin:~/project/tools/bin:~/bin", "", "~/other/bin/data", ""},
		"wide variables": {"~/versions/x ~/toolchains/x ~/bin/rustup* ~/bin/java* ~/conda-meta/x", "PATH=~/bin PYENV_ROOT=~ RUSTUP_HOME=~ JAVA_HOME=~ GOROOT=~/.ssh",
			"rustup", "~/lib/x", "PYENV_ROOT= RUSTUP_HOME= GOROOT="},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, debian+" "+c.layout+" "+c.hidden)
			m.start(callerWith(c.env))
			m.expect(true, "bash /bin/bash /lib/libc "+c.shown)
			m.expect(false, neverThere+" "+c.hidden)
			for pair := range strings.FieldsSeq(expand(c.variables)) {
				if name, want, _ := strings.Cut(pair, "="); m.getenv(name) != want {
					t.Errorf("%s=%s, want %s", name, m.getenv(name), want)
				}
			}
		})
	}
}

func TestDistributions(t *testing.T) {
	for name, c := range map[string]struct{ layout, env, shown, hidden string }{
		"debian": {debian + " /usr/bin/vi->/etc/alternatives/vi /etc/alternatives/vi->/usr/bin/bash /etc/java-17-openjdk/security/j /etc/ssl/certs/ca /etc/ssh/ssh_config /etc/python3.11/sitecustomize.py",
			"", "vi /etc/java-17-openjdk/security/j /etc/ssl/certs/ca /etc/ssh/ssh_config /etc/python3.11/sitecustomize.py",
			"/etc/maven/settings.xml /etc/profile /etc/hosts /etc/passwd /etc/machine-id /etc/ssh/ssh_config.d/root.conf!"},
		"fedora": {"/usr/bin/bash* /bin->usr/bin /sbin->usr/sbin /usr/sbin->bin /etc/ssl/certs->../pki/tls/certs /etc/pki/tls/certs/b.crt->/etc/pki/ca-trust/extracted/b /etc/pki/ca-trust/extracted/b /etc/pki/tls/cert.pem->/etc/pki/ca-trust/extracted/b",
			"", "/sbin/bash /etc/ssl/certs/b.crt /etc/pki/tls/certs/b.crt /etc/pki/tls/cert.pem", "/etc/pki/tls/private/key"},
		"arch": {"/usr/bin/bash* /usr/lib/ld /lib64->usr/lib /etc/ssl/certs/c.crt->../../ca-certificates/extracted/b /etc/ca-certificates/extracted/b",
			"", "/lib64/ld /etc/ssl/certs/c.crt", "/etc/pacman.conf"},
		"alpine": {"/bin/busybox* /bin/sh->/bin/busybox /lib/ld-musl /usr/bin/env->/bin/busybox /etc/ssl/cert.pem->certs/c /etc/ssl/certs/c",
			"", "sh env /lib/ld-musl /etc/ssl/cert.pem", "/etc/apk/repositories"},
		"nixos": {`/nix/store/sys/bin/bash->/nix/store/b/bin/bash /nix/store/b/bin/bash* /bin/sh->/nix/store/b/bin/bash /run/current-system/sw->/nix/store/sys
			/etc/static->/nix/store/etc /nix/store/etc/services /etc/services->/etc/static/services /etc/ssl/certs/c->/etc/static/ssl/c /nix/store/etc/ssl/c
			~/.nix-profile->/nix/var/p /nix/var/p->/nix/store/me /nix/store/me/bin/rg*`,
			"PATH=/run/wrappers/bin:~/.nix-profile/bin:/run/current-system/sw/bin", "bash rg /bin/sh /etc/services /etc/ssl/certs/c", "/run/wrappers/bin/sudo* /nix/var/db"},
		"home behind a link": {"/usr/bin/bash* /home->var/home /var/home/ada/.cargo/bin/cargo*", "PATH=~/.cargo/bin",
			"cargo ~/.cargo/bin/cargo /var/home/ada/.cargo/bin/cargo", "/var/home/ada/notes"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, c.layout+" "+c.hidden)
			m.start(callerWith(c.env))
			m.expect(true, c.shown+" "+m.getenv("SHELL"))
			m.expect(false, strings.NewReplacer("!", "", "*", "").Replace(c.hidden))
		})
	}
}

func TestSecretIsBlankAtBothPaths(t *testing.T) {
	m := newMachine(t, debian+" ~/.pyenv->/data/py /data/py/shims/python* /data/py/versions/3/pip.conf /data/py/versions/3/x")
	m.start(callerWith("PATH=~/.pyenv/shims"))
	m.expect(true, "~/.pyenv/versions/3/x")
	m.expect(false, "~/.pyenv/versions/3/pip.conf")
}

func TestStateProjectAndHomeUnderUsr(t *testing.T) {
	const hidden = "/usr/src/app/.env /usr/local/state/runs/x /usr/home/ada/notes"
	m := newMachine(t, "/usr/bin/bash* /usr/src/linux/h /usr/home/ada/bin/t* "+hidden)
	m.start(identity.Caller{Env: []string{"PATH=/usr/home/ada/bin"}, Home: "/usr/home/ada", Project: "/usr/src/app", State: "/usr/local/state"})
	m.expect(true, "t /usr/src/linux/h")
	m.expect(false, hidden)
}

func TestAptIsForRootAndHasNoPasswords(t *testing.T) {
	m := newMachine(t, debian+" /var/lib/dpkg/status /etc/apt/auth.conf /etc/apt/apt.conf.d/proxy /etc/apt/sources.list")
	if err := os.WriteFile(m.root+"/etc/apt/sources.list", []byte("# secret\ndeb https://ada:p@ss@a.test/@x stable main # secret\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	caller := callerWith("")
	m.start(caller)
	m.expect(false, "/var/lib/dpkg/status")
	caller.SandboxRoot = true
	m.start(caller)
	m.expect(true, "/var/lib/dpkg/status")
	m.expect(false, "/etc/apt/auth.conf /etc/apt/apt.conf.d/proxy")
	if got := m.read("/etc/apt/sources.list"); got != "deb https://a.test/@x stable main\n" {
		t.Errorf("got %q", got)
	}
}

func TestMiseGetsVersionsButNoSecrets(t *testing.T) {
	m := newMachine(t, debian+" ~/.local/share/mise/installs/go/1/bin/go* ~/.config/mise/config.toml")
	config := "[env]\nTOKEN = \"secret\"\n[tools]\ngo = \"1\" # secret\nx = { token = \"secret\" }\n[settings]\nt = \"secret\"\n"
	if err := os.WriteFile(m.root+home+"/.config/mise/config.toml", []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	m.start(callerWith("PATH=~/.local/share/mise/installs/go/1/bin"))
	if got := m.read("/etc/mise/config.toml"); got != "[tools]\ngo = \"1\"\n" {
		t.Errorf("got %q", got)
	}
}

func BenchmarkPlan(b *testing.B) {
	caller := identity.Caller{Env: os.Environ(), Home: os.Getenv("HOME")}
	for b.Loop() {
		Plan(caller)
	}
}
