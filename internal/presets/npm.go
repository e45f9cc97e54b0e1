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

const npmrcInside = "/etc/glassroom/npmrc"

func npm(b *builder) error {
	config := b.npmConfig()
	if config["registry"] == "" {
		tool := b.tool("npm")
		if tool == "" {
			return errors.New("npm is not installed, so its registry is not known; set NPM_CONFIG_REGISTRY")
		}
		var err error
		if config["registry"], err = b.ask(b.ctx, tool, "config", "get", "registry", "--logs-max=0", "--update-notifier=false"); err != nil {
			return fmt.Errorf("%w; set NPM_CONFIG_REGISTRY", err)
		}
	}
	// An audit uploads the dependency tree, which is not a download.
	lines := []string{"audit=false", "update-notifier=false"}
	for _, key := range slices.Sorted(maps.Keys(config)) {
		switch key {
		case "ignore-scripts", "min-release-age", "before", "legacy-peer-deps", "save-exact", "fund", "nodedir", "omit-lockfile-registry-resolved":
			lines = append(lines, key+"="+config[key])
		}
		if key != "registry" && (key[0] != '@' || !strings.HasSuffix(key, ":registry")) {
			continue
		}
		e, err := b.registry(config[key])
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		address := strings.TrimRight(e.url.String(), "/")
		lines = append(lines, key+"="+address+"/")
		lines = append(lines, b.npmLogin(e, config, config[key])...)
		if e.moved {
			// The name that the registry has inside must not end up in a lock file.
			lines = append(lines, "omit-lockfile-registry-resolved=true")
		}
		if key == "registry" {
			b.setenv("YARN_NPM_REGISTRY_SERVER", address)
			b.setenv("COREPACK_NPM_REGISTRY", address)
		}
	}
	b.file(npmrcInside, strings.Join(lines, "\n")+"\n")
	b.setenv("NPM_CONFIG_GLOBALCONFIG", npmrcInside)
	b.trustCA(config["cafile"])
	b.trustCA(b.getenv("NODE_EXTRA_CA_CERTS"))
	return nil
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

// npmLogin finds the caller's credentials for a registry as npm does, by the
// longest start of its address, and returns lines that hold a placeholder.
func (b *builder) npmLogin(e endpoint, config map[string]string, address string) []string {
	inside := "//" + e.url.Host + strings.TrimRight(e.url.EscapedPath(), "/") + "/:"
	_, place, _ := strings.Cut(address, "://")
	for place = strings.TrimRight(place, "/"); e.user == nil && place != ""; place = place[:max(strings.LastIndexByte(place, '/'), 0)] {
		get := func(key string) string { return cmp.Or(config["//"+place+"/:"+key], config["//"+place+":"+key]) }
		if token := get("_authToken"); token != "" {
			return []string{inside + "_authToken=" + b.token(e, token)}
		}
		if auth := get("_auth"); auth != "" {
			return []string{inside + "_auth=" + b.token(e, auth)}
		}
		if password, err := base64.StdEncoding.DecodeString(get("_password")); err == nil && len(password) > 0 {
			e.user = url.UserPassword(get("username"), string(password))
		}
	}
	if e.user == nil {
		return nil
	}
	password, _ := e.user.Password()
	return []string{inside + "_auth=" + b.token(e, base64.StdEncoding.EncodeToString([]byte(e.user.Username()+":"+password)))}
}
