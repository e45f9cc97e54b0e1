//go:build integration

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// eachSDK runs a test for the old and the current npm packages of .ci/needs/e2b.txt.
func (s *server) eachSDK(test func(s *server, sdk string)) {
	for _, sdk := range []string{"old", "current"} {
		s.T.Run(sdk, func(t *testing.T) {
			host, inner := *s.Host, *s
			host.T, inner.Host = t, &host
			test(&inner, sdk)
		})
	}
}

// Node runs an ES module against the server. Its imports of e2b and
// @e2b/code-interpreter get the "old" or the "current" version, and $SDK says which.
func (s *server) Node(sdk, script string, env ...string) sandboxtest.Result {
	s.T.Helper()
	return s.startNode(sdk, script, env...).Wait()
}

// packages is the folder of those that .ci/needs/e2b.txt names.
func (s *server) packages() string {
	s.T.Helper()
	folders := filepath.SplitList(os.Getenv("PATH"))
	i := slices.IndexFunc(folders, func(folder string) bool { return strings.HasSuffix(folder, "/npm/e2b/bin") })
	if i < 0 {
		s.T.Fatal("the E2B SDKs are needed: run `make integration`, or export PATH=$(.ci/tools .ci/needs/e2b.txt)")
	}
	return filepath.Join(folders[i], "../lib/node_modules")
}

// clientEnv is a whole environment. Without any one of E2B's variables, an SDK would call its vendor's hosts.
func (s *server) clientEnv(home string) []string {
	return []string{
		"E2B_API_URL=" + s.URL, "E2B_SANDBOX_URL=" + s.URL, "E2B_VOLUME_API_URL=" + s.URL, "E2B_DOMAIN=sbx.invalid", "E2B_API_KEY=" + s.Key,
		"HOME=" + home, "PATH=" + os.Getenv("PATH"),
	}
}

func (s *server) startNode(sdk, script string, env ...string) *sandboxtest.Job {
	s.T.Helper()
	node, err := exec.LookPath("node")
	s.Must(err)
	installed, dir := s.packages(), s.T.TempDir()
	s.Must(os.MkdirAll(dir+"/node_modules/@e2b", 0o755))
	s.Must(os.Symlink(installed+"/e2b-"+sdk, dir+"/node_modules/e2b"))
	s.Must(os.Symlink(installed+"/interpreter-"+sdk, dir+"/node_modules/@e2b/code-interpreter"))
	s.Must(os.WriteFile(dir+"/script.mjs", []byte(script), 0o644))
	cmd := s.Command(node, "script.mjs")
	// The client is anyone, so it runs as this process's user, who can reach the packages.
	cmd.Dir, cmd.SysProcAttr = dir, nil
	cmd.Env = slices.Concat(s.clientEnv(dir), []string{"SDK=" + sdk}, env)
	return s.Start(cmd)
}

// NodeFile is Node for a script in testdata.
func (s *server) NodeFile(sdk, name string, env ...string) sandboxtest.Result {
	s.T.Helper()
	script, err := os.ReadFile(filepath.Join("testdata", name))
	s.Must(err)
	return s.Node(sdk, string(script), env...)
}
