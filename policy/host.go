package policy

import (
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// CanonicalHost returns the one spelling of a name or address that rules,
// dials and secrets share: lower-case ASCII, with no brackets and no trailing
// dot. It refuses names that a resolver could read as an address, such as
// 0x7f.1, and anything else that is not a host.
func CanonicalHost(host string) (string, error) {
	if len(host) > 1024 {
		return "", errors.New("the host name is too long")
	}
	name := host
	if len(name) > 2 && name[0] == '[' && name[len(name)-1] == ']' {
		name = name[1 : len(name)-1]
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := idna.Lookup.ToASCII(name)
		if err != nil || !utf8.ValidString(name) {
			return "", fmt.Errorf("%q is not a host name", host)
		}
		name = ascii
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	if addr, err := netip.ParseAddr(name); err == nil && addr.Zone() == "" {
		return addr.Unmap().String(), nil
	}
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > 63 || len(name) > 253 || !only(last, lowerCase+digits+"-_") {
			return "", fmt.Errorf("%q is not a host name", host)
		}
	}
	if hex, ok := strings.CutPrefix(last, "0x"); only(last, digits) || ok && only(hex, digits+"abcdef") {
		return "", fmt.Errorf("%q is neither a host name nor an address in its usual form", host)
	}
	return name, nil
}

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
		return HostRule{}, fmt.Errorf("%q has a path, but a host rule covers the whole host; write %s, and limit paths with requests", text, s)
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
	host, err := CanonicalHost(name)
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
