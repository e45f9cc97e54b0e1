package presets

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// cargoConfigInside is found from any folder, since cargo looks in every parent.
const cargoConfigInside = "/.cargo/config.toml"

// cargoDefault is cargo's name for its default source.
const cargoDefault = "crates-io"

type cargoConfig struct {
	Source     map[string]cargoSource   `toml:"source,omitempty"`
	Registries map[string]cargoRegistry `toml:"registries,omitempty"`
	HTTP       struct {
		CAInfo string `toml:"cainfo,omitempty"`
	} `toml:"http,omitempty"`
}

type cargoSource struct {
	ReplaceWith string `toml:"replace-with,omitempty"`
	Registry    string `toml:"registry,omitempty"`
}

type cargoRegistry struct {
	Index string `toml:"index,omitempty"`
	Token string `toml:"token,omitempty"`
}

func cargo(b *builder) error {
	config, err := b.cargoConfig()
	if err != nil {
		return err
	}
	inside := cargoConfig{Source: map[string]cargoSource{}, Registries: map[string]cargoRegistry{}}
	for _, name := range slices.Sorted(maps.Keys(config.Registries)) {
		registry := config.Registries[name]
		if registry.Index == "" {
			continue
		}
		e, index, err := b.cargoIndex(registry.Index)
		if err != nil {
			return fmt.Errorf("registry %s: %w", name, err)
		}
		entry := cargoRegistry{Index: index}
		if registry.Token != "" {
			entry.Token = b.token(e, registry.Token)
			b.setenv("CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS", "cargo:token")
		}
		inside.Registries[name] = entry
	}
	name := cargoDefault
	for hops := 0; hops < 10 && config.Source[name].ReplaceWith != ""; hops++ {
		name = config.Source[name].ReplaceWith
	}
	switch source := config.Source[name]; {
	case name == cargoDefault:
		err = b.allowCargoDefault()
	case source.Registry != "":
		_, source.Registry, err = b.cargoIndex(source.Registry)
		inside.Source[name] = source
		fallthrough
	case inside.Registries[name].Index != "":
		inside.Source[cargoDefault] = cargoSource{ReplaceWith: name}
	}
	if err != nil {
		return err
	}
	b.trustCA(cmp.Or(b.getenv("CARGO_HTTP_CAINFO"), config.HTTP.CAInfo))
	text, err := toml.Marshal(inside)
	if len(inside.Source)+len(inside.Registries) > 0 {
		b.file(cargoConfigInside, string(text))
	}
	return err
}

func (c Caller) cargoConfig() (cargoConfig, error) {
	home := cmp.Or(c.getenv("CARGO_HOME"), filepath.Join(c.Home, ".cargo"))
	var config, credentials cargoConfig
	for name, into := range map[string]*cargoConfig{"config": &config, "credentials": &credentials} {
		if toml.Unmarshal([]byte(cmp.Or(c.read(home, name), c.read(home, name+".toml"))), into) != nil {
			return config, fmt.Errorf("%s.toml in %s cannot be read; fix it until cargo accepts it", name, home)
		}
	}
	for _, pair := range c.Env {
		variable, _, _ := strings.Cut(pair, "=")
		if rest, ok := strings.CutPrefix(variable, "CARGO_REGISTRIES_"); ok && strings.HasSuffix(rest, "_INDEX") {
			name := strings.ToLower(strings.TrimSuffix(rest, "_INDEX"))
			if _, known := config.Registries[name]; !known {
				setIfAbsent(&config.Registries, strings.ReplaceAll(name, "_", "-"), cargoRegistry{})
			}
		}
	}
	for name, registry := range config.Registries {
		variable := "CARGO_REGISTRIES_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		registry.Index = cmp.Or(c.getenv(variable+"_INDEX"), registry.Index)
		registry.Token = cmp.Or(c.getenv(variable+"_TOKEN"), credentials.Registries[name].Token, registry.Token)
		config.Registries[name] = registry
	}
	return config, nil
}

// cargoIndex allows an index, sparse or in git, and the downloads beside it.
func (b *builder) cargoIndex(index string) (e endpoint, inside string, err error) {
	address, sparse := strings.CutPrefix(index, "sparse+")
	if e, err = b.mirror(address); err != nil {
		return e, "", err
	}
	folder := strings.TrimRight(e.url.EscapedPath(), "/")
	if !sparse {
		rule := e.rule
		rule.Git = &policy.GitRule{Repos: []string{folder}}
		b.allow(rule)
		return e, b.address(e), nil
	}
	if strings.Contains(path.Base(folder), "index") {
		folder = path.Dir(folder)
	}
	b.downloads(e, folder)
	return e, "sparse+" + b.address(e), nil
}

// allowCargoDefault finds the default index in cargo's own binary, since no
// command prints it. Crates come from another host of the index's domain.
func (b *builder) allowCargoDefault() error {
	rustup := cmp.Or(b.getenv("RUSTUP_HOME"), filepath.Join(b.Home, ".rustup"))
	binaries, _ := filepath.Glob(filepath.Join(rustup, "toolchains/*/bin/cargo"))
	for _, binary := range append(binaries, b.tool("cargo")) {
		if binary = b.outside(binary); binary == "" {
			continue
		}
		domain, err := b.remember(binary, "index", func() (string, error) {
			data, err := project.ReadFile(binary, 256<<20)
			if found := regexp.MustCompile(`sparse\+https://index\.([a-z0-9.-]+\.[a-z]+)/`).FindSubmatch(data); found != nil {
				return string(found[1]), nil
			}
			return "", err
		})
		if err == nil && domain != "" {
			b.downloads(endpoint{rule: policy.HostRule{Host: "*." + domain, Private: true}}, "/")
			return nil
		}
	}
	return errors.New("cargo 1.68 or later is not installed, so its registry is not known; name one in ~/.cargo/config.toml")
}
