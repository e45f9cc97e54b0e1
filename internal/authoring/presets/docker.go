package presets

import (
	"cmp"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const dockerPreset = "docker"

// IsDocker reports whether a name is that of the preset docker, with or without a registry.
func IsDocker(name string) bool {
	return name == dockerPreset || strings.HasPrefix(name, dockerPreset+":")
}

// dockerWith returns the preset that pulls from a registry, or with "" from the Hub.
func dockerWith(registry string) Preset {
	name := dockerPreset
	if registry != "" {
		name += ":" + registry
	}
	from := cmp.Or(registry, imagename.Hub)
	summary := "a Docker engine inside, with your stored images, and pulls from " + from + " with your login"
	return Preset{Name: name, Summary: summary, apply: func(b *builder) error {
		d := &b.policy.Docker
		d.Engine = true
		// Strict has no network. A registry that was asked for by name is refused there, by Validate.
		if (registry != "" || b.policy.Level != policy.Strict) && !slices.Contains(d.Registries, from) {
			d.Registries = append(d.Registries, from)
		}
		// Its reaper would have to be pulled, and the containers end with the sandbox anyway.
		b.setenv("TESTCONTAINERS_RYUK_DISABLED", "true")
		return nil
	}}
}
