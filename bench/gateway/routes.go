package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
)

// lab is the origin, and the folder of files that the routes share.
type lab struct {
	dir, self, rootFile string
	port                int
}

// newLab starts an origin on loopback that answers /N with N bytes.
func newLab(dir string) (*lab, error) {
	authority, err := ca.New(time.Now)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			size, _ := strconv.ParseInt(r.URL.Path[1:], 10, 64)
			w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
			_, _ = io.CopyN(w, filler{}, size)
		}),
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return authority.Leaf(hello.ServerName)
		}},
		Protocols: new(http.Protocols),
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	server.Protocols.SetHTTP1(true)
	go func() { _ = server.ServeTLS(listener, "", "") }()

	l := &lab{dir: dir, self: filepath.Join(dir, "work", "client"), rootFile: filepath.Join(dir, "root.pem"), port: listener.Addr().(*net.TCPAddr).Port}
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	return l, errors.Join(
		os.Mkdir(filepath.Dir(l.self), 0o755),
		os.WriteFile(l.self, program, 0o755),
		os.WriteFile(l.rootFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Root().Raw}), 0o644),
	)
}

// route is a running client, and its way to the origin.
type route struct {
	name, base string
	// middle is the process that carries the traffic.
	middle  *os.Process
	client  *exec.Cmd
	tasks   io.WriteCloser
	results *json.Decoder
}

func (l *lab) start(name, host string, client *exec.Cmd) (*route, error) {
	r := &route{name: name, base: fmt.Sprintf("https://%s:%d/", host, l.port), client: client}
	client.Stderr, client.Dir = os.Stderr, filepath.Dir(l.self)
	var err error
	if r.tasks, err = client.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := client.StdoutPipe()
	if err != nil {
		return nil, err
	}
	r.results = json.NewDecoder(bufio.NewReader(out))
	return r, client.Start()
}

func (l *lab) glassroom(ctx context.Context, binary, isolation string) (*route, error) {
	file := filepath.Join(l.dir, "policy.yaml")
	text := fmt.Sprintf(`version: 1
network:
  allow: [{host: bench.test, port: %d, inspect: true}]
  hosts: {bench.test: 127.0.0.1}
  ca: %s
limits: {upload: 100GiB}
`, l.port, l.rootFile)
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		return nil, err
	}
	client := exec.CommandContext(ctx, binary, "run", "-q", "-p", file, "--isolation", isolation, "--", l.self, "client")
	client.Env = append(os.Environ(), "GLASSROOM_HOME="+filepath.Join(l.dir, "state"))
	r, err := l.start(isolation, "bench.test", client)
	if err == nil {
		r.middle = client.Process
	}
	return r, err
}

// mitmproxy runs it at its fastest: printing nothing, and streaming large bodies.
func (l *lab) mitmproxy(ctx context.Context) (*route, error) {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := probe.Addr().String()
	probe.Close()
	_, port, _ := strings.Cut(address, ":")
	config := filepath.Join(l.dir, "mitmproxy")
	proxy := exec.CommandContext(ctx, "mitmdump", "-q", "--listen-host", "127.0.0.1", "-p", port, "--set", "confdir="+config,
		"--set", "ssl_verify_upstream_trusted_ca="+l.rootFile, "--set", "stream_large_bodies=1m")
	proxy.Stderr = os.Stderr
	if err := proxy.Start(); err != nil {
		return nil, fmt.Errorf("%w: install mitmproxy", err)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
			if _, err = os.Stat(filepath.Join(config, "mitmproxy-ca-cert.pem")); err == nil {
				break
			}
		}
		if time.Now().After(deadline) {
			return nil, errors.Join(fmt.Errorf("mitmproxy did not start: %w", err), proxy.Process.Kill())
		}
	}
	client := exec.CommandContext(ctx, l.self, "client")
	client.Env = []string{"SSL_CERT_FILE=" + filepath.Join(config, "mitmproxy-ca-cert.pem"), "BENCH_PROXY=" + address}
	r, err := l.start("mitmproxy", "localhost", client)
	if err != nil {
		return nil, errors.Join(err, proxy.Process.Kill())
	}
	r.middle = proxy.Process
	return r, nil
}

// do runs a task whose responses have size bytes.
func (r *route) do(t task, size int64) (res result, err error) {
	t.URL = r.base + strconv.FormatInt(size, 10)
	if err = json.NewEncoder(r.tasks).Encode(t); err == nil {
		err = r.results.Decode(&res)
	}
	if err != nil {
		return res, fmt.Errorf("%s: the client failed: %w", r.name, err)
	}
	return res, nil
}

// memory returns a field of the middle process's status, in bytes.
func (r *route) memory(field string) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.middle.Pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), field+":")
	var kib int64
	_, err = fmt.Sscan(rest, &kib)
	return kib << 10, err
}

func (r *route) stop() {
	r.tasks.Close()
	_ = r.client.Wait()
	if r.middle != r.client.Process {
		_ = r.middle.Kill()
		_, _ = r.middle.Wait()
	}
}
