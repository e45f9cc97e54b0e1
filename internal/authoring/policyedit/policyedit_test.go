package policyedit_test

import (
	"errors"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/policyedit"
)

var allow = []string{"network", "allow"}

func TestAddKeepsTheRest(t *testing.T) {
	for before, want := range map[string]string{
		"version: 1":                             "version: 1\nnetwork:\n  allow:\n    - new.test\n",
		"\ufeffversion: 1 # é\r\n\r\n# end\r\n":  "\ufeffversion: 1 # é\r\nnetwork:\r\n  allow:\r\n    - new.test\r\n\r\n# end\r\n",
		"use:\n- npm\n":                          "use:\n- npm\nnetwork:\n  allow:\n    - new.test\n",
		"network:\n# later\nhome: x\n":           "network:\n  allow:\n    - new.test\n# later\nhome: x\n",
		"network:\n    deny: [a]\nhome: x\n":     "network:\n    deny: [a]\n    allow:\n      - new.test\nhome: x\n",
		"network:\n  allow: # none\n":            "network:\n  allow: # none\n    - new.test\n",
		"network:\n  allow: 'a' # one\n":         "network:\n  allow: [\"a\", \"new.test\"] # one\n",
		"network: {allow: []}\n":                 "network: {allow: [\"new.test\"]}\n",
		"network: {hosts: {é: b}, allow: [a]}\n": "network: {hosts: {é: b}, allow: [\"new.test\", a]}\n",
		`{"version": 1}`:                         `{"network": {"allow": ["new.test"]}, "version": 1}`,

		"network:\n  allow:\n  - host: a\n    requests:\n    - path: /\n\n  # b\n  deny: b\n": "network:\n  allow:\n  - host: a\n" +
			"    requests:\n    - path: /\n  - new.test\n\n  # b\n  deny: b\n",
	} {
		if got, err := policyedit.Add([]byte(before), allow, "new.test"); err != nil || string(got) != want {
			t.Errorf("%q became %q (%v), want %q", before, got, err, want)
		}
	}
	for _, before := range []string{"", "\xff\xfea\x00:\x00 \x001\x00", "a: 1\rb: 2\r", "a: &x [b]\nnetwork: {allow: *x}\n", "network: 5"} {
		if got, err := policyedit.Add([]byte(before), allow, "new.test"); !errors.Is(err, policyedit.ErrLayout) {
			t.Errorf("%q became %q (%v)", before, got, err)
		}
	}
}

func TestRemoveKeepsTheRest(t *testing.T) {
	for before, want := range map[string]string{
		"network:\n  allow:\n    - a\n    - old # why\n    - b\n": "network:\n  allow:\n    - a\n    - b\n",
		"network: {allow: [\"old\", a]}":                          "network: {allow: [a]}",
		"network: {allow: [a, old]}":                              "network: {allow: [a]}",
		"network: {allow: old}":                                   "network: {allow: []}",
		"network: {allow: {host: old}}":                           "network: {allow: {host: old}}",
		"network: {deny: [old]}":                                  "network: {deny: [old]}",
	} {
		got, err := policyedit.Remove([]byte(before), allow, func(entry string) bool { return entry == "old" })
		if err != nil || string(got) != want {
			t.Errorf("%q became %q (%v), want %q", before, got, err, want)
		}
	}
}
