package hide

import (
	"path"
	"slices"
	"strings"
	"sync"
)

// Class says what a file may contain. A later one is stricter.
type Class uint8

const (
	// Ordinary is code, media, or part of a published package.
	Ordinary Class = iota
	// Unknown is a name that says nothing, so that the content decides.
	Unknown
	// Reflog is one of git's logs, which has the arguments of each `git pull`.
	Reflog
	// Settings are needed by a tool, and may have a credential among them.
	Settings
	// Secret is nothing but a credential.
	Secret
	// Always is what workspace.hide matches, whatever it contains and whether or not git tracks it.
	Always
)

// What a record says of a file that is hidden for its name or content, and not by a pattern.
const (
	CredentialsRule   = "workspace.hide"
	CredentialsReason = "hidden, as it contains a credential"
)

// The lists are in lower case. A pattern has at most one "*". One with a slash names the folders just above
// the file too, and if it ends in a slash, it covers all below.
const (
	environment = `.env .env.* .env-* .env_* *.env .envrc .envrc.* .dev.vars .dev.vars.* .renviron`

	secrets = `id_rsa* id_dsa* id_ecdsa* id_ed25519* *.key *.pem *.p12 *.pfx *.ppk
		*.p8 *.jks *.keystore *.keytab *.kdbx *.ovpn secring.gpg .ssh/ .gnupg/ .password-store/ .envs/ .env/ .env.d/
		.netrc _netrc .authinfo .git-credentials .htpasswd .smbcredentials .secrets .secrets/ keyrings/*.keyring
		.pgpass pgpass.conf .mylogin.cnf
		credentials credentials.json credentials.toml credentials.yml credentials.yaml credentials.ini credentials.db
		secrets.json secrets.toml secrets.yml secrets.yaml secrets.properties token.json token.pickle
		secrets/*.txt *password.txt *secret.txt *token.txt .auth/
		.aws/sso/ .aws/cli/cache/ .aws/login/ *accesskeys.csv *credentials.csv .s3cfg .boto .passwd-s3fs rclone.conf .databrickscfg
		service-account*.json service_account*.json serviceaccount*.json client_secret*.json gha-creds-*.json .runtimeconfig.json
		application_default_credentials.json access_tokens.db gcloud/legacy_credentials/
		accesstokens.json msal_token_cache.* service_principal_entries.* *.publishsettings *.pubxml.user
		kubeconfig kubeconfig.y* *.kubeconfig .kube/cache/oidc-login/ .dockercfg
		*.tfstate terraform.tfstate.* *.tfvars *.tfvars.json *.tfplan *.pkrvars.hcl credentials.tfrc.json
		.vault-token .vault_pass* .vault-pass* vault_pass.txt vault-pass.txt vault_password.txt
		huggingface/token .huggingface/token huggingface/stored_tokens kaggle.json key.properties keystore.properties`

	settings = `config config.worktree .gitconfig .gitconfig.* *.gitconfig .gitmodules .lfsconfig .hg/hgrc .dvc/config.local
		.npmrc .npmrc.* npmrc .yarnrc .yarnrc.yml bunfig.toml .bunfig.toml .upmconfig.toml
		.pypirc pip.conf pip.ini uv.toml poetry.toml pdm.toml auth.toml .condarc condarc .mambarc
		.cargo/config.toml cargo/config.toml .gemrc gemrc gitconfig auth.json nuget.config go/env
		settings.xml settings-security.xml gradle.properties local.properties .sbt/.credentials .ivy2/.credentials
		.docker/config.json .terraformrc terraform.rc *.tfbackend helm/repositories.yaml
		clouds.yaml .my.cnf .pg_service.conf .dbt/profiles.yml
		gh/hosts.yml glab-cli/config.yml doctl/config.yaml .fly/config.yml .wrangler/config/default.toml netlify/config.json
		.sentryclirc sentry.properties .curlrc .wgetrc local.settings.json appsettings.*.json http-client.private.env.json
		backend.hcl cypress.env.json env.sh setenv.sh secrets.sh *.env.sh .bashrc .bash_profile .profile .zshrc .zshenv .zprofile
		.mcp.json mcp.json mcp_config.json .claude.json .credentials.json .claude/settings.json .claude/settings.local.json
		.codex/config.toml .gemini/settings.json oauth_creds.json .aider.conf.yml opencode.json .vscode/sftp.json`

	// public are exceptions to the rest. What has such a name is still judged by its content.
	public = `*.pub known_hosts* authorized_keys allowed_signers debug.keystore .env.d.ts bin/credentials
		cacert.pem cert.pem ca.pem roots.pem *chain.pem *bundle.pem
		.env/pyvenv.cfg .env/.gitignore .env/bin/ .env/lib/ .env/lib64/ .env/include/ .env/share/`

	// prose and code are the names and the extensions of files that are not examined for being a key.
	prose = `license licence copying notice patents authors owners codeowners readme changelog makefile dockerfile
		.gitignore .gitattributes .dockerignore .editorconfig`
	code = `go c h cc cpp cxx hpp hh s m mm rs java kt kts scala groovy cs fs swift dart zig py pyi pyc
		rb php pl pm lua r jl ex exs erl hs ml clj
		js mjs cjs jsx ts mts cts tsx vue svelte astro css scss sass less html htm map snap proto graphql sql tf nix cmake
		md mdx rst adoc tex po mod sum lock patch diff golden o a d so class jar wasm rlib rmeta
		png jpg jpeg gif webp avif svg ico bmp tif tiff pdf woff woff2 ttf otf eot mp3 mp4 wav ogg flac
		zip tar gz tgz bz2 xz zst npy parquet`
)

// listed is one word of a list.
type listed struct {
	head, tail string // of the name; tail is empty too if it has no "*"
	folder     string // with a slash at each end, or empty
	class      Class
}

// index finds the few patterns that could match. Every name that a sandbox looks at is asked about.
type index struct {
	exact map[string][]listed
	// A pattern with a "*" is filed under the last byte of its tail or, if it has none, the first of its head.
	byLast, byFirst [256][]listed
	folders         []listed
	code            map[string]bool
}

var list = sync.OnceValue(func() *index {
	x := &index{exact: map[string][]listed{}, code: map[string]bool{}}
	x.add(environment+" "+secrets, Secret)
	x.add(settings, Settings)
	x.add(public, Unknown)
	for extension := range strings.FieldsSeq(code) {
		x.code["."+extension] = true
	}
	for name := range strings.FieldsSeq(prose) {
		x.code[name] = true
	}
	return x
})

func (x *index) add(words string, class Class) {
	for word := range strings.FieldsSeq(words) {
		p := listed{class: class}
		folder, name := path.Split(word)
		if folder != "" {
			p.folder = "/" + folder
		}
		var wild bool
		switch p.head, p.tail, wild = strings.Cut(name, "*"); {
		case name == "":
			x.folders = append(x.folders, p)
		case !wild:
			x.exact[name] = append(x.exact[name], p)
		case p.tail != "":
			x.byLast[name[len(name)-1]] = append(x.byLast[name[len(name)-1]], p)
		default:
			x.byFirst[name[0]] = append(x.byFirst[name[0]], p)
		}
	}
}

// ByName classes a file by its path, which may start anywhere. Letter case does not count.
func ByName(file string) Class {
	folder, name := path.Split(strings.ToLower(file))
	if !strings.HasPrefix(folder, "/") {
		folder = "/" + folder
	}
	name, isWorkFile := original(name)
	if name == "" || name != "config" && isGitData(folder, name) {
		if _, below, _ := strings.Cut(folder, ".git/"); strings.Contains("/"+below, "/logs/") {
			return Reflog
		}
		return Ordinary
	}
	if isPackage(folder) {
		// Published ones have test keys, and must be deleted to be installed again. A local one may be a copy of the user's folder.
		if strings.HasPrefix(name, ".env") {
			return Unknown
		}
		return Ordinary
	}
	x := list()
	switch class := x.match(folder, name); {
	case class == Ordinary && x.code[name[max(strings.LastIndexByte(name, '.'), 0):]]:
		return Ordinary
	case isExample(name), isTranslation(folder, name):
		return Ordinary
	case class == Settings && isWorkFile:
		return Secret // it is not whole text, so its secrets might not be found
	case class >= Settings:
		return class
	}
	return Unknown
}

// match returns the class of the patterns that match: that of an exception, else that of a name, else that of a folder.
func (x *index) match(folder, name string) (class Class) {
	for _, patterns := range [...][]listed{x.exact[name], x.byFirst[name[0]], x.byLast[name[len(name)-1]]} {
		for i := range patterns {
			p := &patterns[i]
			if strings.HasSuffix(name, p.tail) && strings.HasPrefix(name, p.head) && strings.HasSuffix(folder, p.folder) {
				if p.class == Unknown {
					return Unknown
				}
				class = max(class, p.class)
			}
		}
	}
	if class != Ordinary || !strings.Contains(folder, "/.") && !strings.Contains(folder, "/gcloud/") {
		return class
	}
	for _, p := range x.folders { // the exceptions come last
		if strings.Contains(folder, p.folder) {
			class = p.class
		}
	}
	return class
}

// original returns the name of the file that an editor's or a person's copy was made of.
func original(name string) (_ string, isWorkFile bool) {
	name = strings.Trim(name, "#~")
	if before, after, spaced := strings.Cut(name, " "); spaced && strings.Trim(strings.TrimPrefix(after, "copy"), " ()0123456789") == "" {
		name = before // as a file manager names one
	}
	i := strings.LastIndexByte(name, '.')
	if i <= 0 {
		return name, false
	}
	switch name[i:] {
	case ".swp", ".swo":
		if _, listed := list().exact[name[:i]]; !listed {
			return strings.TrimPrefix(name[:i], "."), true
		}
		return name[:i], true
	case ".lock": // as git writes it, before it is whole
		if name[:i] == "config" || name[:i] == ".git-credentials" {
			return name[:i], true
		}
	case ".bak", ".backup", ".old", ".orig", ".save", ".tmp", ".copy":
		return name[:i], false
	}
	return name, false
}

func isExample(name string) bool {
	for part := range strings.SplitSeq(name, ".") {
		if part == "example" || part == "sample" || part == "template" || part == "dist" {
			return strings.Contains(name, "env") || !strings.HasSuffix(name, ".key") && !strings.HasSuffix(name, ".pem")
		}
	}
	return false
}

// isTranslation knows the files that have "password" as a word to translate.
func isTranslation(folder, name string) bool {
	hasAny := func(has func(s, part string) bool, s string, parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return has(s, part) })
	}
	return hasAny(strings.HasSuffix, name, ".json", ".yml", ".yaml", ".ini", ".properties") &&
		hasAny(strings.Contains, folder, "/locales/", "/locale/", "/i18n/", "/lang/", "/translations/")
}

// isGitData keeps a branch from being taken for a file of its name, and spares git's objects any reading.
func isGitData(folder, name string) bool {
	_, below, inGit := strings.Cut(folder, ".git/")
	if !inGit {
		return false
	}
	below = "/" + below
	return name == "index" || name == "head" || name == "packed-refs" || strings.HasSuffix(name, "_head") ||
		slices.ContainsFunc([]string{"/objects/", "/refs/", "/logs/", "/reftable/"}, func(data string) bool {
			return strings.Contains(below, data)
		})
}

func isPackage(folder string) bool {
	above := ""
	for name := range strings.SplitSeq(folder, "/") {
		switch {
		case name == "node_modules", name == "site-packages", name == "dist-packages", name == "_cacache",
			name == "mod" && above == "pkg" && strings.Contains(folder, "/go/pkg/mod/"),
			name == "registry" && above == ".cargo", name == "repository" && above == ".m2":
			return true
		}
		above = name
	}
	return false
}

// HoldsOnlyData reports whether a folder is one of git's objects or of installed packages, which a search may pass over.
func HoldsOnlyData(path string) bool {
	return IsPackage(path) || isGitData(path+"/", "")
}

// IsPackage reports whether a path is or lies in a folder of installed packages.
func IsPackage(path string) bool { return isPackage("/" + path + "/") }

// SecretPatterns returns the patterns of the files that are only a credential.
func SecretPatterns() []string { return strings.Fields(environment + " " + secrets) }
