package policy_test

import (
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestLocalhostNeedsAPortOfItsOwn(t *testing.T) {
	const rule = "{host: a.test, port: 4873, localhost: true}"
	for network, want := range map[string]string{
		"allow: [" + rule + ", " + rule + "]":                                "",
		"allow: {host: a.test, localhost: true}":                             "one host and one port",
		"allow: [" + rule + ", {host: b.test, port: 4873, localhost: true}]": "another rule",
		"allow: " + rule + ", forward: 4873":                                 "network.forward",
		"allow: {host: a.test, port: 4873, localhost: true, inspect: false}": "inspect: false",
	} {
		p, err := policy.Parse([]byte("version: 1\nnetwork: {"+network+"}"), policy.ParseOptions{})
		if err == nil {
			err = p.Validate()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", network, err, want)
		}
	}
}
