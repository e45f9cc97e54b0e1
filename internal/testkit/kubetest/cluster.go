package kubetest

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	_ "embed"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var (
	//go:embed control.sh
	controlScript string
	//go:embed node.sh
	nodeScript string
)

const (
	// Host is the caller's address, as pods see it.
	Host = "10.77.0.1"
	// Namespace is that of deploy/, and the kubeconfig's default.
	Namespace = "glassroom"
	// Patience bounds each wait. It is for a busy machine.
	Patience = 3 * time.Minute
)

// Cluster is a running cluster, with the nodes node-1 and node-2. It ends with its caller.
type Cluster struct {
	// Dir holds the components' logs. It is in memory, and the nodes see it.
	Dir   string
	nodes map[string]*exec.Cmd
}

// Start starts the cluster and sets $KUBECONFIG. The nodes join a moment later.
func Start() (*Cluster, error) {
	if !Enclosed() {
		return nil, errors.New("a cluster starts only under Enclose")
	}
	c := &Cluster{Dir: filepath.Join(os.Getenv(folderVariable), "run"), nodes: map[string]*exec.Cmd{}}
	if err := c.writeFiles(); err != nil {
		return nil, err
	}
	if _, err := c.spawn("control", 0, controlScript); err != nil {
		return nil, err
	}
	for _, n := range []string{"1", "2"} {
		node, err := c.spawn("node-"+n, namespaces, wallsScript+nodeScript, n)
		if err != nil {
			return nil, err
		}
		c.nodes["node-"+n] = node
		wiring := fmt.Sprintf("link add node%[1]s type veth peer name eth0 netns %[2]s\nlink set node%[1]s master nodes up\n"+
			"route add 10.78.%[1]s.0/24 via 10.77.0.1%[1]s\n", n, strconv.Itoa(node.Process.Pid))
		if _, err := run(wiring, "ip", "-batch", "-"); err != nil {
			return nil, err
		}
	}
	// Services are reached through the first node.
	if _, err := run("", "ip", "route", "add", "10.79.0.0/24", "via", "10.77.0.11"); err != nil {
		return nil, err
	}
	err := Await(func() error { _, err := c.Kubectl("", "get", "--raw", "/readyz"); return err })
	return c, errors.Join(err, os.WriteFile(filepath.Join(c.Dir, "ready"), nil, 0o600))
}

func (c *Cluster) writeFiles() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	self := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.ParseIP(Host), net.ParseIP("10.79.0.1")},
	}
	self.Subject.CommonName = "kubetest"
	cert, certErr := x509.CreateCertificate(rand.Reader, self, self, key.Public(), key)
	private, keyErr := x509.MarshalECPrivateKey(key)
	profile, err := os.ReadFile(filepath.Join(c.Dir, "../deploy/seccomp.json"))
	err = errors.Join(err, certErr, keyErr)
	token := rand.Text()
	for name, data := range map[string][]byte{
		"cert.pem":     pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		"key.pem":      pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}),
		"tokens.csv":   []byte(token + ",admin,admin,system:masters\n"),
		"seccomp.json": profile,
		"kubeconfig": fmt.Appendf(nil, `current-context: test
clusters: [{name: test, cluster: {server: "https://%s:6443", certificate-authority: cert.pem}}]
users: [{name: admin, user: {token: %s}}]
contexts: [{name: test, context: {cluster: test, user: admin, namespace: %s}}]`, Host, token, Namespace),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(c.Dir, name), data, 0o600))
	}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"} {
		err = errors.Join(err, os.Unsetenv(name))
	}
	return errors.Join(err, os.Setenv("KUBECONFIG", filepath.Join(c.Dir, "kubeconfig")), os.Setenv("KUBECACHEDIR", filepath.Join(c.Dir, "cache")))
}

func (c *Cluster) spawn(name string, namespaces uintptr, script string, args ...string) (*exec.Cmd, error) {
	log, err := os.Create(filepath.Join(c.Dir, name+".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command("bash", append([]string{"-c", script, name}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.Dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	return cmd, cmd.Start()
}

// Lose ends every process of a node at once, as a power cut would.
func (c *Cluster) Lose(node string) error {
	// The link goes first, so that no peer is told of a closed connection.
	_, err := run("", "ip", "link", "set", strings.ReplaceAll(node, "-", ""), "down")
	err = errors.Join(err, c.nodes[node].Process.Kill())
	_ = c.nodes[node].Wait() // it was killed
	return err
}

// Kubectl runs kubectl as the cluster's administrator, and returns its output.
func (c *Cluster) Kubectl(stdin string, args ...string) (string, error) {
	return run(stdin, "kubectl", args...)
}

func run(stdin, program string, args ...string) (string, error) {
	cmd, stderr := exec.Command(program, args...), new(bytes.Buffer)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %.200s: %w: %s", program, strings.Join(args, " "), err, stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// Await repeats check until it succeeds. After Patience it returns the last error.
func Await(check func() error) error {
	for end := time.Now().Add(Patience); ; time.Sleep(400 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(end) {
			return err
		}
	}
}
