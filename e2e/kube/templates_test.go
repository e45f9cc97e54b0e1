//go:build integration

package kube

import (
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/kubetest"
)

// startRegistry serves one over TLS, with an image of BusyBox as base:1. Pods find its root beside the budgets.
func (w *world) startRegistry() {
	authority, err := ca.New(time.Now)
	w.must(err)
	leaf, err := authority.Leaf(kubetest.Host)
	w.must(err)
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Root().Raw})
	w.must(os.WriteFile(w.Volume()+"/budgets/root.pem", root, 0o644))
	listener, err := tls.Listen("tcp", kubetest.Host+":5000", &tls.Config{Certificates: []tls.Certificate{*leaf}})
	w.must(err)
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	go func() { _ = http.Serve(listener, handler) }() // it ends with the test
	go func() { _ = http.ListenAndServe("127.0.0.1:5000", handler) }()

	path, err := exec.LookPath("busybox")
	w.must(err)
	program, err := os.ReadFile(path)
	w.must(err)
	entries := []imagetest.Entry{imagetest.File("bin/busybox", string(program)).WithMode(0o755), imagetest.Dir("tmp").WithMode(0o1777)}
	for applet := range strings.FieldsSeq("sh cat grep id sleep") {
		entries = append(entries, imagetest.Symlink("bin/"+applet, "busybox"))
	}
	imagetest.Push(w.T, "127.0.0.1:5000/base:1", imagetest.Image(w.T, v1.Config{}, imagetest.Tar(w.T, entries...)))
}

// testBuiltTemplates has what only real pods can show: their seccomp profile, their mounts and their way to a registry.
func testBuiltTemplates(w *world) {
	c := w.client()
	fronts := w.fronts(c)
	var build struct{ BuildID string }
	w.must(json.Unmarshal([]byte(w.ok(c.Call("POST", "/v3/templates", `{"name": "web"}`))), &build))
	w.ok(fronts[0].Call("POST", "/v2/templates/web/builds/"+build.BuildID, `{"fromImage": "`+kubetest.Host+`:5000/base:1",
		"steps": [{"type": "RUN", "args": ["sudo id -u > built"]}],
		"startCmd": "echo $$ > pid; exec sleep 3600", "readyCmd": "test -s pid"}`))
	var status string
	for status = `"building"`; strings.Contains(status, `"building"`); time.Sleep(200 * time.Millisecond) {
		status = w.ok(fronts[1].Call("GET", "/templates/web/builds/"+build.BuildID+"/status", ""))
	}
	if !strings.Contains(status, `"status":"ready"`) {
		w.Fatal(status)
	}

	var volume struct{ VolumeID, Token string }
	w.must(json.Unmarshal([]byte(w.ok(c.Call("POST", "/volumes", `{"name": "data"}`))), &volume))
	file := func(method, name, body string) string {
		return w.ok(c.Call(method, "/volumecontent/"+volume.VolumeID+"/file?path="+name, body, "Authorization", "Bearer "+volume.Token))
	}
	file("PUT", "/given", "uploaded")
	s, err := c.Create(`{"templateID": "web", "volumeMounts": [{"name": "data", "path": "/data"}]}`)
	w.must(err)
	w.equal("the template", w.ok(c.Sh(s, `kill -0 $(cat pid) && echo $(cat built /data/given) && echo made > /data/made`)), "0 uploaded")
	w.equal("the volume", file("GET", "/made", ""), "made\n")
	w.ok(c.Call("POST", s.Path()+"/pause", ""))
	file("PUT", "/later", "while paused")
	w.ok(c.Call("POST", s.Path()+"/connect", ""))
	w.equal("after a pause", w.ok(c.Sh(s, `kill -0 $(cat pid) && cat /data/later`)), "while paused")
	w.await(func() error { // a record is written in batches
		if logs := w.ok(c.Call("GET", s.Path()+"/logs", "")); !strings.Contains(logs, "/data/later") {
			return errors.New("the log is " + logs)
		}
		return nil
	})
}
