package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const exampleTask = "What do the sales add up to?"

// startScriptedModel returns MODEL_URL=…, for the examples' stand-in for a model.
func startScriptedModel(t *testing.T) string {
	model := exec.CommandContext(t.Context(), sandboxtest.Build(t, "examples/scripted-model"), "-port=0")
	stdout, err := model.StdoutPipe()
	if err == nil {
		err = model.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = model.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(strings.TrimPrefix(line, "export "))
}

func TestGoAgentExample(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	sales, err := os.ReadFile("../examples/sales.csv")
	h.Must(err)
	h.Write("sales.csv", string(sales))
	h.Env = append(h.Env, startScriptedModel(t))
	h.Start(h.Command(sandboxtest.Build(t, "examples/agent-go"), exampleTask)).Wait().OK().Says("The total is 500\n", "1 changed")
	if h.Exists("total.txt") {
		t.Error("the agent's file reached the project before it was applied")
	}
	h.Glassroom("diff").OK().Says("total.txt", "+500")
}
