package presets

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// inHome has, for each file that a preset puts in the root, the one in the home that its tool reads too.
var inHome = map[string]string{
	npmrcInside: "~/.npmrc", berryInside: "~/.yarnrc.yml", cargoConfigInside: "~/.cargo/config.toml", condarcInside: "~/.condarc",
	uvFolder + "/uv/uv.toml": "~/.config/uv/uv.toml",
}

// ForRunning restates what presets have added to before, which gave p, for a sandbox that runs already. Its root
// is fixed, and so is the environment of its programs, but most tools also read their settings from the home.
func ForRunning(p, before *policy.Policy) error {
	if p.Docker.Engine != before.Docker.Engine || !slices.Equal(p.Docker.Registries, before.Docker.Registries) {
		return errors.New("a sandbox gets its Docker engine and registries when it starts; pass it to `glassroom run --use`")
	}
	if p.Home != before.Home || p.User != before.User || p.Filesystem.Root != before.Filesystem.Root ||
		!slices.Equal(p.Filesystem.Read, before.Filesystem.Read) || len(p.Filesystem.Setup.Files) != len(before.Filesystem.Setup.Files) {
		return errors.New("it needs a home, a user or folders that only a new run can have; pass it to `glassroom run --use`")
	}
	if p.Filesystem.Files == nil {
		p.Filesystem.Files = map[string]string{}
	}
	files := p.Filesystem.Files
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if _, old := before.Filesystem.Files[name]; old || strings.HasPrefix(name, "~/") {
			continue
		}
		if inHome[name] == "" {
			return fmt.Errorf("it needs %s, which only a new run can have; pass it to `glassroom run --use`", name)
		}
		files[inHome[name]] = files[name]
		delete(files, name)
	}
	var pip, golang string
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		value := p.Env[name]
		switch _, old := before.Env[name]; {
		case old:
		case value == npmrcInside || strings.HasPrefix(value, uvFolder):
			delete(p.Env, name)
		case strings.HasPrefix(name, "PIP_"):
			pip += strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(name, "PIP_"), "_", "-")) + " = " + value + "\n"
		case strings.HasPrefix(name, "GO") && !strings.HasPrefix(name, "GOOGLE"):
			golang += name + "=" + value + "\n"
		}
	}
	if pip != "" {
		files["~/.config/pip/pip.conf"] = "[global]\n" + pip
	}
	if golang != "" {
		files["~/.config/go/env"] = golang
	}
	return nil
}
