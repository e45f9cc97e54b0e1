//go:build integration

// Package kube tests glassroom-kube and deploy/ on a real cluster of two nodes.
package kube

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

// Every sandbox's policy. The hosts are servers of this test.
const policy = `
version: 1
limits: {memory: 512MiB, time: 1h}
network:
  allow: [ok.test, api.test, {host: paid.test, price: 1}]
  hosts: {api.test: 10.77.0.1, paid.test: 10.77.0.1, no.test: 10.77.0.1}
secrets:
  STORED: {from: "env:STORED", hosts: [api.test], plain_http: true}
  VAULTED: {from: "vault:secret/app#token", hosts: [api.test], plain_http: true}
budget: {usd: 3, per: day}
audit:
  files: changes
  sinks: [{type: webhook, url: "http://10.77.0.1/sink"}]
`

const settings = `
version: 1
builds: {repository: "10.77.0.1:5000/built", registries: ["10.77.0.1:5000"]}
templates:
  base: {warm: 2}
  raced: {warm: 3, start: "sleep 3600"}
  cold: {start: "true"}
  other: {image: "glassroom.test/other:1", start: "sleep 0.3; echo started >/tmp/mark", ready: "test -s /tmp/mark"}
  stuck: {ready: "sleep 1; false"}
  imageless: {image: "NOT AN IMAGE"}
`

const objects = `
apiVersion: v1
kind: Secret
metadata: {name: glassroom-secrets, namespace: glassroom}
stringData:
  {STORED: ` + storedValue + `, VAULT_ADDR: "http://10.77.0.1:8200", VAULT_TOKEN: ` + vaultToken + `, SSL_CERT_FILE: /glassroom/budgets/root.pem}
`

// TestCluster starts the cluster once. The tests of a stage run together, and each
// stage does more harm to the cluster than the one before.
func TestCluster(t *testing.T) {
	if !kubetest.Enclosed() {
		if os.Geteuid() != 0 && os.Getenv("CI") == "" {
			t.Skip("a cluster needs root")
		}
		only := flag.Lookup("test.run").Value.String()
		if err := kubetest.Enclose("-test.run="+only, "-test.timeout=20m", "-test.v="+strconv.FormatBool(testing.Verbose())); err != nil {
			t.Fatal(err)
		}
		return
	}
	w := newWorld(t)
	for _, stage := range [][]func(*world){
		{testRace},
		{testBuiltTemplates, testSDK, testRecords, testTask, testWalls, testSecrets, testBudget, testTemplates, testKeys, testPorts,
			testExport, testComponents},
		{testNoRoom},
		{testNoAPIServer},
		{testFrontKilled},
		{testNoFronts, testVerify},
		{testNodeLost},
		{testNothingLeft},
	} {
		var running errgroup.Group
		running.SetLimit(4) // enough to overlap their waits
		for _, test := range stage {
			_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), "kube.test")
			running.Go(func() error { t.Run(name, func(t *testing.T) { test(w.under(t)) }); return nil })
		}
		if _ = running.Wait(); t.Failed() {
			w.report()
			return
		}
	}
}

// report prints what explains a failure.
func (w *world) report() {
	for _, args := range [][]string{
		{"get", "nodes,pods,jobs,configmaps", "-o", "wide"},
		{"logs", "-l", "glassroom/kind", "--prefix", "--tail=20", "--ignore-errors", "--request-timeout=5s"},
		{"get", "events", "--field-selector", "type=Warning,reason!=MissingClusterDNS,reason!=Unhealthy"},
	} {
		out, err := w.Kubectl("", args...)
		fmt.Println(out, err)
	}
}
