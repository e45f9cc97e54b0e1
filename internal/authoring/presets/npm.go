package presets

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	npmrcInside    = "/etc/glassroom/npmrc"
	githubPackages = "npm.pkg.github.com"
)

// npmSettings are those of the caller's that are passed on.
var npmSettings = []string{
	"ignore-scripts", "min-release-age", "before", "legacy-peer-deps", "save-exact", "fund", "nodedir",
	"omit-lockfile-registry-resolved", "always-auth",
}

func npm(b *builder) error {
	config := b.npmConfig()
	yarn := b.uses("yarn.lock", "yarn", "yarnpkg") || b.Project != "" && strings.Contains(b.read(b.Project, "package.json"), `"yarn@`)
	// An audit uploads the dependency tree, which is not a download.
	const common = "audit=false\nupdate-notifier=false\n"
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(config)) {
		if slices.Contains(npmSettings, key) || strings.HasSuffix(key, ":always-auth") {
			lines = append(lines, key+"="+config[key])
		}
		if key != "registry" && (key[0] != '@' || !strings.HasSuffix(key, ":registry")) || config[key] == "" {
			continue
		}
		e, err := b.npmRegistry(config[key])
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		address := strings.TrimRight(e.url.String(), "/")
		lines = append(append(lines, key+"="+address+"/"), b.npmLogin(e, config, config[key])...)
		if e.moved {
			// The name that the registry has inside must not end up in a lock file.
			lines = append(lines, "omit-lockfile-registry-resolved=true")
		}
		if key == "registry" {
			b.setenv("COREPACK_NPM_REGISTRY", address)
		}
	}
	if config["registry"] == "" {
		login, err := b.npmPublic(config)
		if err != nil {
			return err
		}
		lines = append(lines, login...)
	}
	variable := "NPM_CONFIG_GLOBALCONFIG"
	if yarn {
		b.yarnPublic()
		login, err := b.yarnClassic(config)
		if err := cmp.Or(err, b.yarnBerry(config)); err != nil {
			return err
		}
		// Yarn 1 finds no other file by a variable. The cost is that `npm config set` has no file to write.
		if lines = append(lines, login...); len(lines) > 0 {
			variable = "NPM_CONFIG_USERCONFIG"
		}
	}
	b.file(npmrcInside, common+strings.Join(lines, "\n")+"\n")
	b.setenv(variable, npmrcInside)
	b.setenv("PNPM_CONFIG_NPMRC_AUTH_FILE", npmrcInside)
	b.pnpmStore(config)
	b.setenv("YARN_ENABLE_TELEMETRY", "0")
	b.trustCA(config["cafile"])
	b.trustCA(b.getenv("NODE_EXTRA_CA_CERTS"))
	return nil
}

// pnpmStore gives pnpm's store the path that it has on the host. Since the home is another file system, pnpm would
// put it in the project, and it refuses to add to a node_modules that was made from a store elsewhere.
func (b *builder) pnpmStore(config map[string]string) {
	data := cmp.Or(b.getenv("XDG_DATA_HOME"), b.Home+"/.local/share")
	usual := cmp.Or(b.getenv("PNPM_HOME"), data+"/pnpm") + "/store"
	store := cmp.Or(b.getenv("PNPM_CONFIG_STORE_DIR", "pnpm_config_store_dir"), config["store-dir"], usual)
	if inHome, ok := strings.CutPrefix(store, b.Home+"/"); ok {
		store = "~/" + inHome
	}
	if strings.HasPrefix(store, "~/") { // no other place can be written
		b.setenv("PNPM_CONFIG_STORE_DIR", store)
		b.file("~/.config/pnpm/rc", "store-dir="+store+"\n") // before version 11
	}
}

// npmPublic allows npm's own default, and returns the lines for its login. No
// line names it as the registry, or Yarn 1 would write that name into its lock.
func (b *builder) npmPublic(config map[string]string) ([]string, error) {
	tool := b.tool("npm")
	if tool == "" {
		return nil, errors.New("npm is not installed, so its registry is not known; set NPM_CONFIG_REGISTRY")
	}
	address, err := b.ask(b.ctx, tool, "config", "get", "registry", "--logs-max=0", "--update-notifier=false")
	if err != nil {
		return nil, fmt.Errorf("%w; set NPM_CONFIG_REGISTRY", err)
	}
	e, err := b.npmRegistry(address)
	if err != nil {
		return nil, fmt.Errorf("registry: %w", err)
	}
	if !strings.HasSuffix(e.rule.Host, ".npmjs.org") {
		// This npm was built or wrapped to use a mirror, which an image's npm would not know.
		return append([]string{"registry=" + e.url.String()}, b.npmLogin(e, config, address)...), nil
	}
	b.yarnPublic()
	e.aliases = []string{yarnRegistry + ":443"}
	return b.npmLogin(e, config, address), nil
}

// npmRegistry allows downloads from a registry.
func (b *builder) npmRegistry(address string) (endpoint, error) {
	e, err := b.mirror(address)
	switch {
	case err != nil:
	case e.rule.Host == yarnRegistry:
		b.yarnPublic()
	case e.rule.Host == githubPackages:
		// GitHub Packages keeps files outside the owner's folder, and redirects to them.
		b.downloads(e, "/")
		b.redirects(e.rule.Host, "pkg-npm.githubusercontent.com")
	default:
		b.downloads(e, e.url.EscapedPath())
	}
	return e, err
}

// npmConfig merges npm's built-in, global and user files and its variables.
func (c Caller) npmConfig() map[string]string {
	env := map[string]string{}
	// Under `npm run` and npx, the lower-case variables carry the project's own
	// configuration.
	underNpm := c.getenv("npm_execpath", "npm_lifecycle_event") != ""
	for _, pair := range c.Env {
		name, value, _ := strings.Cut(pair, "=")
		const prefix = "npm_config_"
		if len(name) <= len(prefix) || !strings.EqualFold(name[:len(prefix)], prefix) || value == "" || underNpm && name[0] == 'n' {
			continue
		}
		if name = name[len(prefix):]; !strings.HasPrefix(name, "//") {
			name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
		}
		env[name] = value
	}
	config, user := map[string]string{}, map[string]string{}
	if cli := c.outside(c.tool("npm")); cli != "" {
		settings(config, c.read(cli, "../../npmrc"))
	}
	settings(user, c.read(cmp.Or(env["userconfig"], filepath.Join(c.Home, ".npmrc"))))
	prefix := cmp.Or(env["prefix"], user["prefix"], config["prefix"], filepath.Join(c.outside(c.tool("node")), "../.."))
	settings(config, c.read(cmp.Or(env["globalconfig"], user["globalconfig"], config["globalconfig"], filepath.Join(prefix, "etc/npmrc"))))
	maps.Copy(config, user)
	for key, value := range config {
		if strings.Contains(value, "${") {
			config[key] = os.Expand(value, func(name string) string { return c.getenv(strings.TrimSuffix(name, "?")) })
		}
	}
	maps.Copy(config, env)
	delete(config, "")
	return config
}

// npmLogin returns the lines that contain a placeholder for the caller's login at a registry.
func (b *builder) npmLogin(e endpoint, config map[string]string, address string) []string {
	inside := "//" + e.url.Host + strings.TrimRight(e.url.EscapedPath(), "/") + "/:"
	if e.rule.Host == githubPackages {
		inside = "//" + e.url.Host + "/:"
	}
	switch token, basic := npmCredential(e, config, address); {
	case token != "":
		return []string{inside + "_authToken=" + b.token(e, token)}
	case basic != "":
		return []string{inside + "_auth=" + b.token(e, basic)}
	}
	return nil
}

// npmCredential finds a token, or a user and password in Base64, as npm does: by
// the longest start of the registry's address.
func npmCredential(e endpoint, config map[string]string, address string) (token, basic string) {
	_, place, _ := strings.Cut(address, "://")
	for place = strings.TrimRight(place, "/"); e.user == nil && place != ""; place = place[:max(strings.LastIndexByte(place, '/'), 0)] {
		get := func(key string) string { return cmp.Or(config["//"+place+"/:"+key], config["//"+place+":"+key]) }
		if token, basic = get("_authToken"), get("_auth"); token+basic != "" {
			return token, basic
		}
		if password, err := base64.StdEncoding.DecodeString(get("_password")); err == nil && len(password) > 0 {
			e.user = url.UserPassword(get("username"), string(password))
		}
	}
	if e.user == nil {
		return "", ""
	}
	password, _ := e.user.Password()
	return "", base64.StdEncoding.EncodeToString([]byte(e.user.Username() + ":" + password))
}
