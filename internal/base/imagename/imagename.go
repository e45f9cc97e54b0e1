// Package imagename gives registries and their repositories one spelling. It is pure, and runs on the host.
package imagename

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
)

const (
	// Hub is Docker Hub's name in an image's.
	Hub = "docker.io"
	// MaxLength bounds a repository's name with its registry, as Docker does.
	MaxLength = 255

	alphanumeric = "abcdefghijklmnopqrstuvwxyz0123456789"
)

var hubHosts = []string{Hub, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"}

// Name is a repository, or a scope: a registry, and perhaps the start of its repositories' paths.
type Name struct {
	Host string
	// Port is zero for the usual one.
	Port uint16
	Path string
}

// ParseScope reads HOST[:PORT][/PATH] as a person writes it.
func ParseScope(text string) (Name, error) {
	name, err := parse(strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(text, "https://"), "http://"), "/"))
	if err == nil && name.IsLoopback() && name.Port == 0 {
		err = fmt.Errorf("a registry on this host needs its port, as in %s:5000", name.Registry())
	}
	return name, err
}

// ParseRepository reads HOST[:PORT]/PATH.
func ParseRepository(text string) (Name, error) {
	name, err := parse(text)
	switch {
	case err != nil:
		return Name{}, err
	case name.Path == "":
		return Name{}, fmt.Errorf("%q names a registry and no repository", text)
	case name.Host == Hub && !strings.Contains(name.Path, "/"):
		name.Path = "library/" + name.Path
	}
	if len(name.String()) > MaxLength {
		return Name{}, errTooLong
	}
	return name, nil
}

var errTooLong = fmt.Errorf("the name is longer than %d characters", MaxLength)

func parse(text string) (name Name, err error) {
	if len(text) > MaxLength {
		return Name{}, errTooLong
	}
	host, path, hasPath := strings.Cut(text, "/")
	switch {
	case strings.Contains(host, "@"):
		return Name{}, errors.New("a registry cannot carry a user name or password; use `docker login` on the host")
	case strings.Contains(text, "*"):
		return Name{}, fmt.Errorf("%q has a *; name each registry, and a path covers all that is below it", text)
	case hasPath && !isPath(path):
		return Name{}, fmt.Errorf("%.80q is not a repository's path: lower-case words, with no tag or digest", path)
	}
	bare, port, err := net.SplitHostPort(host)
	if err == nil {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return Name{}, fmt.Errorf("%q is not a registry's HOST:PORT, such as registry.example.com:5000", host)
		}
		host, name.Port = bare, uint16(n)
	}
	if name.Host, err = hostname.Canonical(host); err != nil {
		return Name{}, err
	}
	// Docker would take any other first word for an account on the Hub.
	if !strings.ContainsAny(name.Host, ".:") && name.Host != "localhost" && name.Port == 0 {
		return Name{}, fmt.Errorf("%q is not a registry's host; for that name on Docker Hub, write %s/%s", host, Hub, text)
	}
	if name.Port == 443 && slices.Contains(hubHosts, name.Host) {
		name.Port = 0
	}
	if name.Port == 0 && slices.Contains(hubHosts, name.Host) {
		name.Host = Hub
	}
	name.Path = path
	return name, nil
}

// isPath follows the distribution specification: words joined by a dot, one or two underscores, or dashes.
func isPath(path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		if part == "" || !strings.Contains(alphanumeric, part[:1]) || !strings.Contains(alphanumeric, part[len(part)-1:]) {
			return false
		}
		for joint := range strings.FieldsFuncSeq(part, func(r rune) bool { return strings.ContainsRune(alphanumeric, r) }) {
			if joint != "." && joint != "_" && joint != "__" && strings.Trim(joint, "-") != "" {
				return false
			}
		}
	}
	return true
}

// Registry is HOST or HOST:PORT.
func (n Name) Registry() string {
	if n.Port != 0 {
		return net.JoinHostPort(n.Host, strconv.Itoa(int(n.Port)))
	}
	if strings.Contains(n.Host, ":") {
		return "[" + n.Host + "]"
	}
	return n.Host
}

func (n Name) String() string { return strings.TrimSuffix(n.Registry()+"/"+n.Path, "/") }

// Hosts lists the names that the registry goes by.
func (n Name) Hosts() []string {
	switch n.Host {
	case Hub:
		return slices.Clone(hubHosts)
	case "localhost", "127.0.0.1":
		return []string{"localhost", "127.0.0.1"}
	}
	return []string{n.Host}
}

// IsLoopback reports whether the registry is on the machine of whoever names it.
func (n Name) IsLoopback() bool {
	addr, _ := netip.ParseAddr(n.Host)
	return n.Host == "localhost" || addr.IsLoopback()
}

// Covers reports whether other is n or below it. On the Hub, a path of one word is also that official image.
func (n Name) Covers(other Name) bool {
	samePort := n.Port == other.Port || n.Port+other.Port == 443 && min(n.Port, other.Port) == 0
	if !samePort || !slices.Contains(n.Hosts(), other.Host) {
		return false
	}
	return n.Path == "" || strings.HasPrefix(other.Path+"/", n.Path+"/") ||
		n.Host == Hub && !strings.Contains(n.Path, "/") && other.Path == "library/"+n.Path
}
