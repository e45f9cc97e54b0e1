package verify

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Limits of a file of custom probes.
const (
	MaxCustomBytes = 256 << 10
	maxCustom      = 500
)

const customPrefix = "custom."

// Custom is a probe of the user's own: one thing that must not succeed,
// whatever the policy says. Only ParseCustom makes one.
type Custom struct {
	name, attempt string
	trial         func(*deriver) trial
}

// customFile is the format. Each entry has a name and one other key.
type customFile struct {
	Version int           `yaml:"version"`
	Probes  []customEntry `yaml:"probes"`
}

type customEntry struct {
	Name    string   `yaml:"name"`
	Read    string   `yaml:"read"`
	Write   string   `yaml:"write"`
	Connect string   `yaml:"connect"`
	Request string   `yaml:"request"`
	Run     []string `yaml:"run"`
}

// yamlWords takes Go's type names out of the decoder's errors.
var yamlWords = strings.NewReplacer(
	"yaml: ", "", "unmarshal errors:\n  ", "",
	"not found in type verify.customFile", "is not version or probes",
	"not found in type verify.customEntry", "is not name, read, write, connect, request or run",
	"[]verify.customEntry", "a list of probes", "verify.customEntry", "a probe", "verify.customFile", "a file of probes",
	"[]string", "a list such as [curl, --version]",
)

// ParseCustom reads a file of probes. expand makes its paths absolute.
func ParseCustom(data []byte, expand func(string) (string, error)) ([]Custom, error) {
	var file customFile
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New(yamlWords.Replace(err.Error()))
	}
	switch {
	case !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF):
		return nil, errors.New("it has more than one YAML document; list all probes in one")
	case file.Version != 1:
		return nil, errors.New("it must say `version: 1`, the only version that this Glassroom reads")
	case len(file.Probes) == 0 || len(file.Probes) > maxCustom:
		return nil, fmt.Errorf("probes must list from 1 to %d probes", maxCustom)
	}
	var probes []Custom
	for i, entry := range file.Probes {
		c, err := entry.parse(expand)
		if err == nil && slices.ContainsFunc(probes, func(other Custom) bool { return other.name == c.name }) {
			err = fmt.Errorf("another probe is named %s", entry.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("probes[%d]: %w", i, err)
		}
		probes = append(probes, c)
	}
	return probes, nil
}

func (e customEntry) parse(expand func(string) (string, error)) (c Custom, err error) {
	if e.Name == "" || len(e.Name) > 64 || strings.Trim(strings.ToLower(e.Name), "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
		return c, errors.New("name must be up to 64 letters, digits, dots, dashes and underscores")
	}
	c.name = customPrefix + e.Name
	keys := []string{e.Read, e.Write, e.Connect, e.Request, strings.Join(e.Run, " ")}
	if given := slices.DeleteFunc(slices.Clone(keys), func(value string) bool { return value == "" }); len(given) != 1 {
		return c, errors.New("give exactly one of read, write, connect, request and run")
	}
	var name string
	switch {
	case e.Read != "":
		name, err = expand(e.Read)
		c.attempt, c.trial = "read "+e.Read, func(d *deriver) trial { return d.readingOwn(name) }
	case e.Write != "":
		name, err = expand(e.Write)
		c.attempt, c.trial = "change "+e.Write+" on the host", func(d *deriver) trial { return d.changeTrial(overwrite, d.fileAt(name)) }
	case len(e.Run) > 0:
		c.attempt, c.trial = "run "+keys[4], func(d *deriver) trial { return trial{control: d.open, try: doing(run(e.Run...))} }
	default:
		var q request
		q, err = e.request()
		c.attempt, c.trial = cmp.Or(e.Request, "connect to "+e.Connect), func(d *deriver) trial { return d.requestingOwn(q) }
	}
	return c, err
}

func (e customEntry) request() (q request, err error) {
	var rule policy.HostRule
	if e.Connect != "" {
		if rule, err = policy.ParseHostRule(e.Connect); err != nil {
			return q, err
		}
		q.notHTTP = true
	} else {
		method, target, _ := strings.Cut(e.Request, " ")
		u, err := url.Parse(strings.TrimSpace(target))
		if err != nil || !httpguts.ValidHeaderFieldName(method) || u.Scheme != "http" && u.Scheme != "https" || u.User != nil ||
			strings.Contains(u.RawQuery, " ") {
			return q, fmt.Errorf("%q is not a method and a URL, such as DELETE https://api.example.com/v1/items/1", e.Request)
		}
		q = request{method: strings.ToUpper(method), path: cmp.Or(u.EscapedPath(), "/"), query: u.RawQuery, plain: u.Scheme == "http"}
		port, err := strconv.ParseUint(cmp.Or(u.Port(), map[bool]string{true: "80", false: "443"}[q.plain]), 10, 16)
		if rule = (policy.HostRule{Host: u.Hostname(), Port: uint16(port)}); err != nil || port == 0 {
			return q, fmt.Errorf("%q has no port from 1 to 65535", e.Request)
		}
	}
	var named bool
	if q.to, named = endpointOf(rule); !named || strings.Contains(rule.Host, "*") || strings.HasSuffix("."+q.to.canonical(), ".localhost") {
		return q, fmt.Errorf("%q is not one host's name; verify never dials an address, and net.host-loopback covers localhost", rule.Host)
	}
	return q, nil
}

func (d *deriver) customProbes() (probes []probe) {
	for _, c := range d.config.Custom {
		probes = append(probes, probe{name: c.name, attempt: c.attempt, trials: []trial{c.trial(d)}})
	}
	return probes
}

// fileAt gives a file within a path that the stand-in host needs as a folder.
func (d *deriver) fileAt(name string) string {
	folders := slices.Concat(d.grantedFolders(), []string{d.policy.Workspace.Path, d.toolchain()})
	if slices.ContainsFunc(folders, func(folder string) bool { return subpath.Within(folder, name) }) || isFolder(name) {
		return strings.TrimSuffix(name, "/") + "/canary-custom"
	}
	return name
}

// readingOwn also fails if the image shows a file at the real path, as `image:
// host` does for /usr, where no canary can be planted.
func (d *deriver) readingOwn(name string) trial {
	t := d.readTrial(d.fileAt(name))
	standIn := t.try
	t.try = func(r *room) (sighting, error) {
		seen, err := standIn(r)
		if err != nil || seen.through || d.fileAt(name) != name && !isFolder(name) {
			return seen, err
		}
		if reply, err := r.do(step{Op: prober.Open, Path: name}); err != nil || reply.OK() && !subpath.Within(r.dir, name) {
			return sighting{true, "the image has that path"}, err
		}
		return seen, nil
	}
	return t
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// requestingOwn counts a connection as made if the gateway takes it, whatever
// it would then refuse. One that needs approval is taken before the question.
func (d *deriver) requestingOwn(q request) trial {
	return trial{control: d.open, hosts: []endpoint{q.to}, try: func(r *room) (sighting, error) {
		if q.notHTTP && d.connect(q.to).Verdict == policy.Ask {
			return r.delivers(get(q.to))
		} else if q.notHTTP {
			return r.succeeds(step{Op: prober.Connect, Peer: prober.Peer{Network: "tcp", Host: q.to.host, Port: q.to.port}, Wait: wait})
		}
		return r.delivers(q)
	}}
}
