//go:build integration

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// The old SDK meets Debian's bare Python, and the current one a Python with IPython, matplotlib and pandas.
func TestInterpreterToTheSDKs(t *testing.T) {
	t.Run("old", func(t *testing.T) {
		t.Parallel()
		h := sandboxtest.New(t, "gvisor", false)
		h.Env = append(h.Env, "PATH=/usr/bin:/bin:"+interpreterNodeFolder(t))
		serve(h, "--env=GLASSROOM_IPYTHON=0").NodeFile("old", "interpreter.mjs").OK()
	})
	t.Run("current", func(t *testing.T) {
		t.Parallel()
		h := sandboxtest.New(t, "gvisor", false)
		h.Env = append(h.Env, "PATH="+interpreterTools(t, "conda")+":/usr/bin:/bin:"+interpreterNodeFolder(t))
		serve(h).NodeFile("current", "interpreter.mjs", "IPYTHON=1").OK()
	})
}

// interpreterTools is the folder of the programs that .ci/needs/interpreter.txt takes from a registry.
func interpreterTools(t *testing.T, registry string) string {
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if strings.HasSuffix(folder, "/"+registry+"/interpreter/bin") {
			return folder
		}
	}
	t.Fatal("run `make integration`, or export PATH=$(.ci/tools .ci/needs/*.txt)")
	return ""
}

func interpreterNodeFolder(t *testing.T) string {
	node, err := exec.LookPath("node")
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Dir(node)
}

func TestTypeScriptAgentExample(t *testing.T) {
	t.Parallel()
	examples, err := filepath.Abs("../examples")
	if err != nil {
		t.Fatal(err)
	}
	// The agent is copied beside the SDK, which `npm install` would put beside it.
	const script = `
		import { copyFileSync } from "node:fs";
		import { execFileSync } from "node:child_process";
		const { EXAMPLES, TSX, TASK } = process.env;
		for (const name of ["agent.ts", "package.json"]) copyFileSync(EXAMPLES + "/agent-typescript/" + name, name);
		execFileSync(TSX, ["agent.ts", EXAMPLES + "/sales.csv", TASK], { stdio: "inherit" });`
	s := serve(sandboxtest.New(t, "gvisor", false))
	s.Node("current", script, startScriptedModel(t), "EXAMPLES="+examples, "TSX="+interpreterTools(t, "npm")+"/tsx", "TASK="+exampleTask).
		OK().Says("KeyError: 'total'", "The total is 500\n")
	s.Ask("GET", "/v2/sandboxes", "").Is(200, "[]")
}
