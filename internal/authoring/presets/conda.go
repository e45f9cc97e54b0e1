package presets

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const condarcInside = "/etc/conda/.condarc"

type condaConfig struct {
	Channels  []string          `yaml:"channels,omitempty"`
	Defaults  []string          `yaml:"default_channels,omitempty"`
	Alias     string            `yaml:"channel_alias,omitempty"`
	Custom    map[string]string `yaml:"custom_channels,omitempty"`
	SSLVerify string            `yaml:"ssl_verify,omitempty"`
}

func conda(b *builder) error {
	config, err := b.condaConfig()
	if err != nil {
		return err
	}
	// A bare name, such as conda-forge, is a folder of the alias.
	allow := func(channel string) string {
		if !strings.HasPrefix(channel, "http://") && !strings.HasPrefix(channel, "https://") {
			return channel
		}
		if strings.Contains(channel, "/t/") {
			err = errors.New(
				"a channel has a token in its path, where it cannot be kept from the sandbox; use https://USER:PASSWORD@HOST instead")
			return ""
		}
		e, refused := b.registry(channel)
		if err = cmp.Or(err, refused); refused != nil {
			return ""
		}
		return b.address(b.withNetrc(e))
	}
	config.Alias = allow(config.Alias)
	for _, list := range [][]string{config.Channels, config.Defaults} {
		for i, channel := range list {
			list[i] = allow(channel)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Custom)) {
		config.Custom[name] = allow(config.Custom[name])
	}
	if err != nil {
		return err
	}
	b.trustCA(config.SSLVerify)
	config.SSLVerify = ""
	text, err := yaml.Marshal(config)
	b.file(condarcInside, string(text))
	return err
}

func (b *builder) condaConfig() (condaConfig, error) {
	var config condaConfig
	tool := b.tool("micromamba", "mamba", "conda")
	for _, file := range []string{
		filepath.Join(b.Etc, "conda/.condarc"), filepath.Join(b.Etc, "conda/condarc"),
		filepath.Join(b.outside(tool), "../../.condarc"), filepath.Join(b.getenv("MAMBA_ROOT_PREFIX"), ".condarc"),
		filepath.Join(b.configHome(), "conda/.condarc"), filepath.Join(b.configHome(), "conda/condarc"),
		filepath.Join(b.Home, ".conda/.condarc"), filepath.Join(b.Home, ".conda/condarc"),
		filepath.Join(b.Home, ".condarc"), filepath.Join(b.Home, ".mambarc"), b.getenv("CONDARC"), b.getenv("MAMBARC"),
	} {
		earlier := config.Channels
		config.Channels = nil
		if yaml.Unmarshal([]byte(b.read(file)), &config) != nil {
			return config, fmt.Errorf("%s cannot be read; fix it until conda accepts it", file)
		}
		config.Channels = append(config.Channels, earlier...)
	}
	config.Channels = append(strings.FieldsFunc(b.getenv("CONDA_CHANNELS"), func(r rune) bool {
		return r == ',' || r == ' '
	}), config.Channels...)
	config.Alias = cmp.Or(b.getenv("CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"), config.Alias)
	if config.Alias == "" {
		if err := b.askConda(tool, "channel_alias", &config); err != nil {
			return config, fmt.Errorf("%w; set channel_alias in ~/.condarc", err)
		}
	}
	if len(config.Defaults) == 0 &&
		(slices.Contains(config.Channels, "defaults") || len(config.Channels) == 0 && filepath.Base(tool) == "conda") {
		if err := b.askConda(tool, "default_channels", &config); err != nil {
			return config, fmt.Errorf("%w; set default_channels in ~/.condarc", err)
		}
	}
	return config, nil
}

func (b *builder) askConda(tool, key string, config *condaConfig) error {
	if tool == "" {
		return errors.New("conda, mamba and micromamba are not installed, so their channels are not known")
	}
	text, err := b.ask(b.ctx, tool, "config", "list", "--all", key)
	if err != nil {
		// conda, and mamba before version 2, spell it this way.
		text, err = b.ask(b.ctx, tool, "config", "--show", key)
	}
	if err != nil {
		return err
	}
	return yaml.Unmarshal([]byte(text), config)
}
