package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// tutorialStep is a command of the tutorial, and the lines that the page shows as its output.
type tutorialStep struct {
	command string
	output  []string
}

// tutorialSteps reads a page's code blocks. A console block has commands after "$ ",
// each followed by its output. Any other block is a script that prints nothing.
func tutorialSteps(page string) []tutorialStep {
	var steps []tutorialStep
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)\n```$").FindAllStringSubmatch(page, -1) {
		if block[1] != "console" {
			steps = append(steps, tutorialStep{command: block[2]})
			continue
		}
		for _, entry := range strings.Split("\n"+block[2], "\n$ ")[1:] {
			lines := strings.Split(entry, "\n")
			steps = append(steps, tutorialStep{command: lines[0], output: lines[1:]})
		}
	}
	return steps
}

// tutorialVariables matches what differs from one reader to the next: run ids,
// times of day, durations, placeholders, and the padding of columns.
var tutorialVariables = regexp.MustCompile(
	`\b(run|why|diff|apply|undo) [a-z0-9]{6}\b|\d\d:\d\d:\d\d\.\d+|\b[\d.]+m?s\b|\w+(glassroomplaceholder)| {2,}`)

// requestTime matches the time that ends a request's details. The log leaves it out when it is under a millisecond.
var requestTime = regexp.MustCompile(`, [\d.]+m?s\)`)

// matches reports whether the page shows this output. A line of "…" stands for any lines.
func (s tutorialStep) matches(output string) bool {
	constant := func(text string) string {
		return tutorialVariables.ReplaceAllString(requestTime.ReplaceAllString(text, ")"), "<$1$2>")
	}
	var pattern strings.Builder
	for _, line := range s.output {
		if line == "…" {
			pattern.WriteString(`(.*\n)+`)
		} else {
			pattern.WriteString(regexp.QuoteMeta(constant(line)) + `\n`)
		}
	}
	return regexp.MustCompile("^" + pattern.String() + "$").MatchString(constant(output))
}

// TestTutorial types the whole page into one shell, as an ordinary user with the default state folder.
func TestTutorial(t *testing.T) {
	for _, program := range []string{"bash", "curl", "python3"} {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") != "" {
			t.Fatalf("the tutorial needs %s", program)
		} else if err != nil {
			t.Skipf("the tutorial needs %s", program)
		}
	}
	h := sandboxtest.New(t, "gvisor", false)
	h.Env = slices.DeleteFunc(h.Env, func(entry string) bool { return strings.HasPrefix(entry, "GLASSROOM_HOME=") })
	page, err := os.ReadFile("../docs/tutorial.md")
	h.Must(err)

	// Another program may have the page's port.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.Must(err)
	_, port, err := net.SplitHostPort(listener.Addr().String())
	h.Must(err)
	h.Must(listener.Close())
	steps := tutorialSteps(strings.ReplaceAll(string(page), "8642", port))
	if len(steps) < 20 {
		t.Fatalf("found only %d steps", len(steps))
	}

	const separator = "-- end of step --"
	script := "exec 2>&1\nPATH=$1:$PATH\n"
	for _, step := range steps {
		script += step.command + "\necho '" + separator + "'\n"
	}
	result := h.Start(h.Command("bash", "-c", script, "bash", filepath.Dir(sandboxtest.Binary(t)))).Wait().OK()
	outputs := strings.Split(strings.ReplaceAll(result.Stdout, h.Home, "/home/you"), separator+"\n")
	if len(outputs) != len(steps)+1 {
		t.Fatalf("%d of %d steps ran:\n%s", len(outputs)-1, len(steps), result.Stdout)
	}
	for i, step := range steps {
		if !step.matches(outputs[i]) {
			t.Errorf("$ %s\nprinted:\n%s\nThe page shows:\n%s", step.command, outputs[i], strings.Join(step.output, "\n"))
		}
	}
	if !h.Exists(h.Home + "/.local/state/glassroom/runs") {
		t.Error("the runs are not where the page says")
	}
}
