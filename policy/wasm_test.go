package policy

import (
	"strings"
	"testing"
)

func TestWasmRefusesWhatItCannotHonour(t *testing.T) {
	for keys, key := range map[string]string{
		"image: debian":                 "image",
		"user: root":                    "user",
		"filesystem: {root: ephemeral}": "filesystem.root",
		"network: {allow: a.test}":      "network.allow",
		"network: {unlisted: ask}":      "network.unlisted",
		"network: {ca: /ca.pem}":        "network.ca",
		"network: {publish: 80}":        "network.publish",
		"network: {forward: 80}":        "network.forward",
		"guard: {decoys: true}":         "guard.decoys",
		"commands: {allow: []}":         "commands.allow",
		"commands: {deny: curl}":        "commands.deny",
		"syscalls: {deny: ptrace}":      "syscalls.deny",

		"network: {allow: a.test, hosts: {a.test: 127.0.0.1}}":                     "network.hosts",
		"network: {allow: a.test}\nsecrets: {A: {from: \"env:A\", hosts: a.test}}": "secrets",
	} {
		if _, err := load("version: 1\nisolation: wasm\n" + keys); err == nil || !strings.Contains(err.Error(), key+": a wasm sandbox has") {
			t.Errorf("%q: got %v", keys, err)
		}
		if _, err := load("version: 1\n" + keys); err != nil {
			t.Errorf("%q on gvisor: %v", keys, err)
		}
	}
	if _, err := load("version: 1\nisolation: wasm\nlevel: minimal\nnetwork: {deny: a.test}\nbudget: {usd: 1}"); err != nil {
		t.Errorf("keys that only restrict: %v", err)
	}
}
