package presets

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// pipDefaults prints pip's default index and the host of its files. A Python
// without pip still carries a wheel of it.
const pipDefaults = `import glob, os, sys
sys.path += glob.glob(os.path.dirname(os.__file__) + "/ensurepip/_bundled/pip-*.whl") + glob.glob("/usr/share/python-wheels/pip-*.whl")
from pip._internal.models.index import PyPI
print(PyPI.simple_url, PyPI.file_storage_domain)`

func pip(b *builder) error {
	get := b.pipConfig()
	var defaultIndex, defaultFiles string
	askErr := errors.New("python3 is not installed, so pip's index is not known")
	if python := b.tool("python3", "python"); python != "" {
		var text string
		text, askErr = b.ask(b.ctx, python, "-I", "-c", pipDefaults)
		defaultIndex, defaultFiles, _ = strings.Cut(text, " ")
	}
	index := cmp.Or(get("index-url"), b.getenv("UV_DEFAULT_INDEX", "UV_INDEX_URL"), defaultIndex)
	if index == "" {
		return fmt.Errorf("%w; set PIP_INDEX_URL", cmp.Or(askErr, errors.New("pip has no default index")))
	}
	var plainHosts []string
	allow := func(address string) (string, error) {
		e, err := b.mirror(address)
		if err != nil {
			return "", err
		}
		// Indexes keep their files beside the folder of the listing, not in it.
		folder := strings.TrimRight(e.url.EscapedPath(), "/")
		if strings.HasSuffix(folder, "simple") {
			folder = path.Dir(folder)
		}
		b.downloads(e, folder)
		if strings.HasPrefix(defaultIndex, "https://"+e.url.Host+"/") {
			_, err = b.registry("https://" + defaultFiles)
		}
		if e.url.Scheme == "http" && !slices.Contains(plainHosts, e.url.Host) {
			plainHosts = append(plainHosts, e.url.Host)
		}
		return b.address(b.withNetrc(e)), err
	}
	addresses := append([]string{index}, strings.Fields(get("extra-index-url"))...)
	for i, address := range addresses {
		var err error
		if addresses[i], err = allow(address); err != nil {
			return err
		}
	}
	replaced, err := b.uv(allow)
	if err == nil && !replaced && defaultIndex != "" && b.uses("uv.lock", "uv") {
		_, err = allow(defaultIndex)
	}
	if err != nil {
		return err
	}
	b.setenv("PIP_INDEX_URL", addresses[0])
	b.setenv("PIP_EXTRA_INDEX_URL", strings.Join(addresses[1:], " "))
	b.setenv("PIP_TRUSTED_HOST", strings.Join(plainHosts, " "))
	b.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
	b.trustCA(cmp.Or(get("cert"), b.getenv("REQUESTS_CA_BUNDLE")))
	return nil
}

// pipConfig returns a lookup of options for `pip install`.
func (c Caller) pipConfig() func(option string) string {
	config := map[string]string{}
	for _, file := range []string{
		filepath.Join(c.Etc, "xdg/pip/pip.conf"), filepath.Join(c.Etc, "pip.conf"),
		filepath.Join(c.Home, ".pip/pip.conf"), filepath.Join(c.configHome(), "pip/pip.conf"), c.getenv("PIP_CONFIG_FILE"),
	} {
		one := map[string]string{}
		settings(one, c.read(file))
		for key, value := range one {
			config[strings.ReplaceAll(key, "_", "-")] = value
		}
	}
	return func(option string) string {
		variable := "PIP_" + strings.ToUpper(strings.ReplaceAll(option, "-", "_"))
		return cmp.Or(c.getenv(variable), config["install."+option], config["global."+option])
	}
}
