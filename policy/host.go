package policy

import (
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/hostname"
)

const (
	digits    = "0123456789"
	lowerCase = "abcdefghijklmnopqrstuvwxyz"
	letters   = lowerCase + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

func only(s, allowed string) bool { return strings.Trim(s, allowed) == "" }

// ParseHostRule reads the short form of a rule: HOST, HOST:PORT, or a pasted
// URL without a path. HOST may be "*" or start with "*.".
func ParseHostRule(text string) (HostRule, error) {
	s := strings.TrimSpace(text)
	scheme, rest, isURL := strings.Cut(s, "://")
	if isURL {
		s = rest
	}
	s, path, _ := strings.Cut(s, "/")
	if _, err := netip.ParsePrefix(s + "/" + path); err == nil {
		return HostRule{}, fmt.Errorf("%q is an address range, which only network.deny takes; list each address", text)
	}
	if strings.Contains(s, "@") {
		return HostRule{}, errors.New("a host cannot carry a user name or password; bind credentials under secrets")
	}
	if path != "" {
		return HostRule{}, fmt.Errorf("%q has a path, but a host rule covers the whole host; write %s, and limit paths with requests",
			text, s)
	}
	var rule HostRule
	if host, port, err := net.SplitHostPort(s); err == nil {
		if rule.Port, err = parsePort(port); err != nil {
			return HostRule{}, err
		}
		s = host
	} else if isURL {
		switch strings.ToLower(scheme) {
		case "http", "https", "ws", "wss":
		case "ssh":
			rule.Port = 22
		default:
			return HostRule{}, fmt.Errorf("%q does not say its port; write %s:PORT", text, s)
		}
	}
	var err error
	rule.Host, err = canonicalPattern(s)
	return rule, err
}

func canonicalPattern(pattern string) (string, error) {
	if pattern == "*" {
		return pattern, nil
	}
	name, wild := strings.CutPrefix(pattern, "*.")
	switch {
	case strings.Contains(name, "*"):
		return "", fmt.Errorf(`%q has a * that is not the whole first label; write it as "*.example.com"`, pattern)
	case strings.HasPrefix(name, ".") && len(name) > 1:
		return "", fmt.Errorf(`%q could mean the name or its subdomains; write %s, "*%s", or both`, pattern, name[1:], name)
	case strings.ContainsAny(name, ", ;"):
		return "", fmt.Errorf("%q is not one host; give each host its own entry", pattern)
	}
	host, err := hostname.Canonical(name)
	if err != nil || !wild {
		return host, err
	}
	if isAddress(host) {
		return "", fmt.Errorf("%q puts a * before an address", pattern)
	}
	return "*." + host, nil
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// Target is the rule's host and port in their short form.
func (r HostRule) Target() string {
	if r.Port == 0 {
		return r.Host
	}
	return net.JoinHostPort(r.Host, strconv.Itoa(int(r.Port)))
}

func (r HostRule) coversPort(port uint16) bool {
	return port != 0 && (r.Port == port || r.AnyPort) || r.Port == 0 && isWebPort(port)
}

func isWebPort(port uint16) bool { return port == 80 || port == 443 }

// patternsOf yields every pattern that matches a canonical host, most specific
// first, so that a decision costs a few map lookups however many rules exist.
func patternsOf(host string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !yield(host) {
			return
		}
		if !isAddress(host) {
			for i := range len(host) {
				if host[i] == '.' && !yield("*"+host[i:]) {
					return
				}
			}
		}
		yield("*")
	}
}
