package presets

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// uvIndexes is the part of uv.toml that says where packages come from.
type uvIndexes struct {
	IndexURL string   `toml:"index-url,omitempty"`
	Extra    []string `toml:"extra-index-url,omitempty"`
	Strategy string   `toml:"index-strategy,omitempty"`
	Index    []struct {
		Name     string `toml:"name,omitempty"`
		URL      string `toml:"url"`
		Default  bool   `toml:"default,omitempty"`
		Explicit bool   `toml:"explicit,omitempty"`
	} `toml:"index,omitempty"`
	Pip *uvIndexes `toml:"pip,omitempty"`
}

// uvFolder stands in for /etc/xdg, so that a project's own settings still come first.
const uvFolder = "/etc/glassroom/xdg"

// uv passes on uv's own indexes and never pip's: uv.lock names its index, and
// uv rewrites a lock that names another. It reports whether they replace uv's default.
func (b *builder) uv(index func(address string) (string, error)) (replaced bool, err error) {
	named := func(name, address string) (string, error) {
		variable := "UV_INDEX_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
		u, err := url.Parse(address)
		if err != nil || u.Host == "" {
			return address, nil // a folder
		}
		if password := b.getenv(variable + "_PASSWORD"); name != "" && password != "" {
			u.User = url.UserPassword(b.getenv(variable+"_USERNAME"), password)
		}
		return index(u.String())
	}
	for _, variable := range []string{"UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"} {
		entries := strings.Fields(b.getenv(variable))
		for i, entry := range entries {
			name, address, isNamed := strings.Cut(entry, "=")
			if !isNamed || strings.Contains(name, ":") {
				name, address = "", entry
			}
			inside, err := named(name, address)
			if err != nil {
				return false, fmt.Errorf("%s: %w", variable, err)
			}
			entries[i] = strings.TrimPrefix(name+"="+inside, "=")
		}
		b.setenv(variable, strings.Join(entries, " "))
	}
	var config uvIndexes
	files := []string{filepath.Join(b.Etc, "uv/uv.toml"), filepath.Join(b.configHome(), "uv/uv.toml"), b.getenv("UV_CONFIG_FILE")}
	for _, file := range files {
		var one uvIndexes
		if toml.Unmarshal([]byte(b.read(file)), &one) != nil {
			// The parser's own words may quote a password.
			return false, fmt.Errorf("%s cannot be read; any command of uv says why", file)
		}
		config = one.over(config)
	}
	replaced = b.getenv("UV_DEFAULT_INDEX", "UV_INDEX_URL") != "" || config.IndexURL != ""
	for _, index := range config.Index {
		replaced = replaced || index.Default
	}
	if err := errors.Join(config.rewrite(named), config.Pip.rewrite(named)); err != nil {
		return false, fmt.Errorf("uv.toml: %w", err)
	}
	text, err := toml.Marshal(config)
	if len(text) > 0 {
		b.file(uvFolder+"/uv/uv.toml", string(text))
		b.setenv("XDG_CONFIG_DIRS", uvFolder+":/etc/xdg")
	}
	return replaced, err
}

// over merges two files as uv does: single values replace, and lists go first.
func (c uvIndexes) over(base uvIndexes) uvIndexes {
	c.IndexURL, c.Strategy, c.Pip = cmp.Or(c.IndexURL, base.IndexURL), cmp.Or(c.Strategy, base.Strategy), cmp.Or(c.Pip, base.Pip)
	c.Extra, c.Index = append(c.Extra, base.Extra...), append(c.Index, base.Index...)
	return c
}

func (c *uvIndexes) rewrite(inside func(name, address string) (string, error)) (err error) {
	if c == nil {
		return nil
	}
	set := func(name string, address *string) {
		if err == nil {
			*address, err = inside(name, *address)
		}
	}
	set("", &c.IndexURL)
	for i := range c.Extra {
		set("", &c.Extra[i])
	}
	for i := range c.Index {
		set(c.Index[i].Name, &c.Index[i].URL)
	}
	return err
}
