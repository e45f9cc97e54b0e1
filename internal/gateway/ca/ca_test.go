package ca

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

func TestLeavesStayValidAsTheClockJumps(t *testing.T) {
	now := time.Now()
	a, err := New(func() time.Time { return now })
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(a.Root())
	for _, jump := range []time.Duration{0, time.Hour, 90 * 24 * time.Hour, -60 * 24 * time.Hour} {
		now = now.Add(jump)
		for _, host := range []string{"ok.test", "11.0.0.1"} {
			leaf, err := a.Leaf(host)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := leaf.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: now}); err != nil {
				t.Errorf("after %v: %v", jump, err)
			}
			if again, _ := a.Leaf(host); again != leaf {
				t.Error("a fresh leaf was not reused")
			}
		}
	}
}

func TestTrustFitsThePlan(t *testing.T) {
	const bundle = "/etc/ssl/certs/ca-certificates.crt"
	a, err := New(time.Now)
	if err != nil {
		t.Fatal(err)
	}
	empty, full, linked := t.TempDir(), t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(full, "ca-certificates.crt"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(empty, filepath.Join(linked, "etc")); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		plan rootfs.Plan
		want int
	}{
		"nothing":         {rootfs.Plan{}, 1},
		"a made-up file":  {rootfs.Plan{Files: []rootfs.File{{Path: bundle}}}, 1},
		"a bound bundle":  {rootfs.Plan{Binds: []rootfs.Bind{{Source: full, Target: "/etc/ssl/certs"}}}, 1},
		"a bound file":    {rootfs.Plan{Binds: []rootfs.Bind{{Source: full + "/ca-certificates.crt", Target: bundle}}}, 1},
		"an empty bind":   {rootfs.Plan{Binds: []rootfs.Bind{{Source: empty, Target: "/etc/ssl"}}}, 0},
		"a link":          {rootfs.Plan{Links: []rootfs.Link{{Path: "/etc/ssl/certs", Target: "/x"}}}, 0},
		"a bare image":    {rootfs.Plan{Base: empty}, 1},
		"an image's link": {rootfs.Plan{Base: linked}, 0},
	} {
		a.Trust(&c.plan, nil, nil)
		if slices.ContainsFunc(c.plan.Files, func(f rootfs.File) bool { return bytes.Contains(f.Data, []byte("PRIVATE")) }) {
			t.Errorf("%s: a key went in", name)
		}
		if got := slices.DeleteFunc(c.plan.Files, func(f rootfs.File) bool { return f.Path != bundle }); len(got) != c.want {
			t.Errorf("%s: %d system bundles, want %d", name, len(got), c.want)
		}
	}

	plan := rootfs.Plan{Env: []string{"PYTHONPATH=/app", "SSL_CERT_FILE=/image", "PIP_CERT=/mine"}}
	a.Trust(&plan, nil, map[string]string{"PIP_CERT": "/mine"})
	for name, want := range map[string]string{"PYTHONPATH": pythonPath + ":/app", "SSL_CERT_FILE": bundlePath, "PIP_CERT": "/mine"} {
		if got := environ.Get(plan.Env, name); got != want {
			t.Errorf("%s is %q", name, got)
		}
	}
}
