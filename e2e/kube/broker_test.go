//go:build integration

package kube

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

func testSecrets(w *world) {
	c := w.client()
	const given = "a-variable-from-the-client"
	s, err := c.Create(`{"timeout":1800,"envVars":{"GIVEN":"` + given + `"}}`)
	w.must(err)
	w.ok(c.Sh(s, `wget -qO- --header "Authorization: $STORED $VAULTED $GIVEN" http://api.test/secrets`))
	w.equal("what the bound host got", w.heardAt("/secrets"), storedValue+" "+vaultedValue+" "+given)
	if _, err := c.Sh(s, "wget -qO- http://no.test/denied"); err == nil || w.heardAt("/denied") != "" {
		w.Error("a host that the policy does not allow was reached")
	}

	inside := w.ok(c.Sh(s, "env; sudo sh -c 'cat /proc/[0-9]*/environ'; true"))
	pids, err := w.processes(w.fronts(c)[0].pod)
	w.must(err)
	inFront, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pids[0]))
	w.must(err)
	record, err := base64.StdEncoding.DecodeString(w.kubectl("get", "configmap", "sandbox-"+s.SandboxID, "-o",
		"jsonpath={.binaryData.sealed}"))
	w.must(err)
	objects := w.kubectl("get", "pods,jobs,configmaps", "-o", "json") + string(record)
	for _, secret := range []string{storedValue, vaultedValue, vaultToken} {
		if strings.Contains(inside+string(inFront)+objects, secret) {
			w.Errorf("%s is in the sandbox, a front or an object", secret)
		}
	}
	if len(record) == 0 || !strings.Contains(inside, given) || strings.Contains(objects, given) ||
		strings.Contains(objects, s.EnvdAccessToken) {
		w.Error("a client's variable belongs in the sandbox, and neither it nor a token in any object")
	}
}

// testBudget spends a day's three dollars in two pods.
func testBudget(w *world) {
	c := w.client()
	first, second := w.create(c, "base"), w.create(c, "base")
	const pay = "wget -qO- --post-data x http://paid.test/paid"
	for _, s := range []kubetest.Sandbox{first, second, first} {
		w.ok(c.Sh(s, pay))
	}
	go func() { _, _ = c.Sh(second, pay) }() // it is suspended until it is killed
	w.awaitEvent("the budget of $3.00 a day is used up")
	w.equal("the paid calls", w.heardAt("/paid"), "xxx")
}

// awaitEvent returns the run of the first event that the sink gets with some words in it.
func (w *world) awaitEvent(words ...string) (run string) {
	w.Helper()
	w.await(func() error {
		for line := range strings.Lines(w.heardAt("/sink")) {
			var e audit.Event
			if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
				err := json.Unmarshal([]byte(line), &e)
				run = e.Run
				return err
			}
		}
		return fmt.Errorf("the sink got no event with %q", words)
	})
	return run
}

func testRecords(w *world) {
	c := w.client()
	unsent, sent := w.create(c, "base"), w.create(c, "base")
	for s, word := range map[kubetest.Sandbox]string{sent: "sendable-mark", unsent: unsendable} {
		w.ok(c.Sh(s, "echo "+word))
		w.ok(c.Call("DELETE", s.Path(), ""))
	}
	w.awaitEvent(w.awaitEvent("sendable-mark"), "run.end", "killed by its client")
	// testNothingLeft looks for the other, as its pod tries the sink for a while.
}

// awaitShelvedRecord waits for the one record that the sink refused.
func (w *world) awaitShelvedRecord() {
	w.Helper()
	w.await(func() error {
		names, _ := filepath.Glob(w.Volume() + "/records/*.jsonl")
		if len(names) != 1 {
			return fmt.Errorf("the volume has the records %q, want one", names)
		}
		text, err := os.ReadFile(names[0])
		if !strings.Contains(string(text), unsendable) || !strings.Contains(string(text), "run.end") {
			return errors.Join(err, fmt.Errorf("the record is not whole: %s", text))
		}
		return nil
	})
}
