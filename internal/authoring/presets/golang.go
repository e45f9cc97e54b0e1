package presets

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func golang(b *builder) error {
	defaults, err := b.goDefaults()
	user := map[string]string{}
	settings(user, b.read(cmp.Or(b.getenv("GOENV"), filepath.Join(b.configHome(), "go/env"))))
	get := func(name string) string { return cmp.Or(b.getenv(name), user[name], defaults[name]) }
	if get("GOPROXY") == "" {
		return fmt.Errorf("%w; set GOPROXY", cmp.Or(err, errors.New("go has no module proxy")))
	}
	var inside strings.Builder
	proxies := 0
	for rest := get("GOPROXY"); rest != ""; {
		end := strings.IndexAny(rest+",", ",|")
		entry, separator := strings.TrimSpace(rest[:end]), rest[end:min(end+1, len(rest))]
		rest = rest[end+len(separator):]
		if entry != "" && entry != "direct" && entry != "off" && !strings.HasPrefix(entry, "file:") {
			e, err := b.registry(withScheme(entry))
			if err != nil {
				return fmt.Errorf("GOPROXY: %w", err)
			}
			if strings.HasPrefix(defaults["GOPROXY"], e.url.String()+",") {
				b.allowGoArchives(e)
			}
			if e.url.Scheme == "https" {
				e = b.withNetrc(e)
			}
			entry = b.address(e)
			proxies++
		}
		inside.WriteString(entry + separator)
	}
	if proxies == 0 {
		return errors.New("GOPROXY names no proxy, so modules come from their own hosts; list those in network.allow instead")
	}
	b.setenv("GOPROXY", inside.String())
	for _, name := range []string{"GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE"} {
		b.setenv(name, get(name))
	}
	return b.allowChecksums(strings.Fields(get("GOSUMDB")))
}

func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "https://" + address
}

// goDefaults reads the toolchain's go.env, and asks a go that has none beside
// it, such as a version manager's stand-in.
func (b *builder) goDefaults() (map[string]string, error) {
	defaults := map[string]string{}
	tool := b.tool("go")
	if tool == "" {
		return defaults, errors.New("go is not installed, so its module proxy is not known")
	}
	settings(defaults, b.read(b.outside(tool), "../../go.env"))
	if defaults["GOPROXY"] != "" {
		return defaults, nil
	}
	text, err := b.ask(b.ctx, tool, "env", "GOPROXY", "GOSUMDB")
	defaults["GOPROXY"], defaults["GOSUMDB"], _ = strings.Cut(text, "\n")
	return defaults, err
}

// allowGoArchives allows the storage bucket to which the default proxy
// redirects large modules. The host serves other buckets too, so the user's own
// rule for it is left as wide as it is.
func (b *builder) allowGoArchives(proxy endpoint) {
	const storage = "storage.googleapis.com"
	if len(b.ownRules(storage)) == 0 {
		b.downloads(endpoint{rule: policy.HostRule{Host: storage}}, strings.ReplaceAll(proxy.rule.Host, ".", "-")+"-prod")
	}
}

// allowChecksums reads the words of GOSUMDB: NAME[+KEY] [URL].
func (b *builder) allowChecksums(words []string) error {
	if len(words) > 0 && words[0] != "off" {
		name, _, _ := strings.Cut(words[0], "+")
		e, err := b.registry(withScheme(append(words[1:], name)[0]))
		if err != nil {
			return fmt.Errorf("GOSUMDB: %w", err)
		}
		if len(words) > 1 {
			words[1] = b.address(e)
		}
	}
	b.setenv("GOSUMDB", strings.Join(words, " "))
	return nil
}
