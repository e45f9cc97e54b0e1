// Package hostname gives each host one spelling. It is pure, and runs on the host.
package hostname

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	digits          = "0123456789"
	labelCharacters = "abcdefghijklmnopqrstuvwxyz-_" + digits
)

// Canonical returns the one spelling of a name or address that rules,
// dials and secrets share: lower-case ASCII, with no brackets and no trailing
// dot. It refuses names that a resolver could read as an address, such as
// 0x7f.1, and anything else that is not a host.
func Canonical(host string) (string, error) {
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
		if last == "" || len(last) > 63 || len(name) > 253 || strings.Trim(last, labelCharacters) != "" {
			return "", fmt.Errorf("%q is not a host name", host)
		}
	}
	if hex, ok := strings.CutPrefix(last, "0x"); strings.Trim(last, digits) == "" || ok && strings.Trim(hex, digits+"abcdef") == "" {
		return "", fmt.Errorf("%q is neither a host name nor an address in its usual form", host)
	}
	return name, nil
}
