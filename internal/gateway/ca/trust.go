package ca

import (
	_ "embed"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// Where the trust files are, inside.
const (
	RootPath     = "/etc/glassroom/ca.pem"
	bundlePath   = "/etc/glassroom/ca-bundle.pem"
	keystorePath = "/etc/glassroom/truststore.jks"
	pythonPath   = "/etc/glassroom/python"
)

//go:embed sitecustomize.py
var siteCustomize []byte

// bundleVariables each name a file that replaces a program's roots.
var bundleVariables = []string{
	"SSL_CERT_FILE", // OpenSSL, Go, Ruby, uv, httpx, rustls-native-certs
	"CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO",
	"AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "DENO_CERT",
}

// systemBundles serve programs that are started with an empty environment.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ca-certificates/extracted/tls-ca-bundle.pem",
	"/var/lib/ca-certificates/ca-bundle.pem",
}

// systemKeystores are read by a distribution's own JDK.
var systemKeystores = []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"}

// chromiumPolicies are read by Chromium, Chrome and Chrome for Testing, which
// ignore the system's bundle.
var chromiumPolicies = []string{"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"}

// Trust makes the sandbox of plan trust the authority and others, which are
// certificates in DER. A variable in chosen, which the user set, is not replaced.
func (a *Authority) Trust(plan *rootfs.Plan, others [][]byte, chosen map[string]string) {
	all := append([][]byte{a.root.Raw}, others...)
	a.trust(plan, all, chosen)
	plan.Files = append(plan.Files,
		rootfs.File{Path: keystorePath, Data: keystore(all)},
		rootfs.File{Path: pythonPath + "/sitecustomize.py", Data: siteCustomize},
	)
	prepend(plan, "PYTHONPATH", pythonPath, ":")
	prepend(plan, "JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore="+keystorePath, " ")
}

// TrustQuietly is Trust for a sandbox that may never get a network. It leaves out what
// runs code in each Python, and what makes each JVM print a line.
func (a *Authority) TrustQuietly(plan *rootfs.Plan, others [][]byte, chosen map[string]string) {
	all := append([][]byte{a.root.Raw}, others...)
	a.trust(plan, all, chosen)
	for _, name := range systemKeystores {
		if stateOf(plan, name) == regular {
			replace(plan, name, keystore(all))
		}
	}
}

func (a *Authority) trust(plan *rootfs.Plan, all [][]byte, chosen map[string]string) {
	bundle := encodePEM(all)
	plan.Files = append(plan.Files,
		rootfs.File{Path: RootPath, Data: encodePEM(all[:1])},
		rootfs.File{Path: bundlePath, Data: bundle},
	)
	for i, name := range systemBundles {
		// The first is where most programs look, so it is made if it is missing.
		if s := stateOf(plan, name); s == regular || s == absent && i == 0 {
			replace(plan, name, bundle)
		}
	}
	browser := []byte(`{"CACertificates": ["` + base64.StdEncoding.EncodeToString(a.root.Raw) + `"]}` + "\n")
	for _, dir := range chromiumPolicies {
		if name := dir + "/policies/managed/glassroom.json"; stateOf(plan, name) != unusable {
			replace(plan, name, browser)
		}
	}

	set := func(name, value string) {
		if _, ok := chosen[name]; !ok {
			plan.Env = environ.Set(plan.Env, name, value)
		}
	}
	for _, name := range bundleVariables {
		set(name, bundlePath)
	}
	set("NODE_EXTRA_CA_CERTS", RootPath)
}

func encodePEM(certificates [][]byte) []byte {
	var out []byte
	for _, der := range certificates {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return out
}

func prepend(plan *rootfs.Plan, name, value, separator string) {
	if old := environ.Get(plan.Env, name); old != "" {
		value += separator + old
	}
	plan.Env = environ.Set(plan.Env, name, value)
}

func replace(plan *rootfs.Plan, name string, data []byte) {
	plan.Files = slices.DeleteFunc(plan.Files, func(f rootfs.File) bool { return f.Path == name })
	plan.Files = append(plan.Files, rootfs.File{Path: name, Data: data})
}

// state is what a plan has at a path.
type state int

const (
	unusable state = iota // no file can be put there
	absent
	regular
)

func stateOf(plan *rootfs.Plan, name string) state {
	if slices.ContainsFunc(plan.Links, func(l rootfs.Link) bool { return subpath.Within(name, l.Path) }) {
		return unusable
	}
	if slices.ContainsFunc(plan.Files, func(f rootfs.File) bool { return f.Path == name }) {
		return regular
	}
	var deepest rootfs.Bind
	for _, bind := range plan.Binds {
		if subpath.Within(name, bind.Target) && len(bind.Target) >= len(deepest.Target) {
			deepest = bind
		}
	}
	switch {
	case deepest.Target != "":
		if stateOnHost(deepest.Source, strings.TrimPrefix(name, deepest.Target)) == regular {
			return regular
		}
		return unusable
	case plan.Base != "":
		return stateOnHost(plan.Base, name)
	}
	return absent
}

// stateOnHost looks for name under dir, and follows no link on the way.
func stateOnHost(dir, name string) state {
	for part := range strings.SplitSeq(name, "/") {
		dir = path.Join(dir, part)
		switch info, err := os.Lstat(dir); {
		case errors.Is(err, fs.ErrNotExist):
			return absent
		case err != nil || !info.IsDir() && !info.Mode().IsRegular():
			return unusable
		case !info.IsDir() && strings.HasSuffix(dir, name):
			return regular
		}
	}
	return unusable
}
