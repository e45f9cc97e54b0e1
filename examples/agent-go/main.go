// Command agent-go is an agent loop on Glassroom's Go API. The model's commands
// run in one sandbox around the current folder, and their changes wait for review.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/policy"
)

const (
	maxTurns  = 20
	maxOutput = 16 << 10 // of one command, as the model sees it
)

func main() {
	log.SetFlags(0)
	m := model{url: os.Getenv("MODEL_URL"), key: os.Getenv("MODEL_KEY"), name: os.Getenv("MODEL_NAME")}
	if len(os.Args) != 2 || m.url == "" {
		log.Fatal("usage: MODEL_URL=URL agent-go TASK")
	}
	if err := run(m, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(m model, task string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	p := policy.Default(policy.Standard) // no network, and changes wait for review
	p.Workspace.Path = dir
	p.Limits.CommandTime = policy.Duration(time.Minute)
	sandbox, err := glassroom.Start(ctx, glassroom.Config{Policy: p, StateDir: stateDir(), Environ: os.Environ(), Dir: dir})
	if err != nil {
		return err
	}
	err = errors.Join(loop(ctx, m, sandbox, task), sandbox.Close())
	result, _ := sandbox.Wait() // Close has returned its error
	fmt.Printf("%d changed, %d deleted, %d blocked. Review with: glassroom diff %s\n", result.Changed, result.Deleted,
		result.BlockedCount, result.ID)
	return err
}

func loop(ctx context.Context, m model, sandbox *glassroom.Sandbox, task string) error {
	messages := []message{{Role: "user", Content: []block{{Type: "text", Text: task}}}}
	for range maxTurns {
		reply, err := m.ask(ctx, messages)
		if err != nil {
			return err
		}
		var results []block
		for _, part := range reply.Content {
			if part.Input == nil {
				show(part.Text)
				continue
			}
			show("$ " + part.Input.Code)
			output, err := shell(ctx, sandbox, part.Input.Code)
			if err != nil {
				return err
			}
			show(output)
			results = append(results, block{Type: "tool_result", ToolUseID: part.ID, Content: output})
		}
		if len(results) == 0 {
			return nil
		}
		messages = append(messages, reply, message{Role: "user", Content: results})
	}
	return fmt.Errorf("no answer after %d turns", maxTurns)
}

// shell is the model's one tool.
func shell(ctx context.Context, sandbox *glassroom.Sandbox, script string) (string, error) {
	var output head
	process, err := sandbox.Exec(ctx, glassroom.Command{Args: []string{"sh", "-c", script}, Stdout: &output, MergeOutput: true})
	if err != nil {
		return "", err
	}
	status, err := process.Wait()
	if status != 0 {
		output = fmt.Appendf(output, "\n(exit status %d)", status)
	}
	return cmp.Or(strings.TrimSpace(string(output)), "(no output)"), err
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxOutput-len(*h))]...)
	return len(p), nil
}

// show prints text from the model or the sandbox, without control characters.
func show(text string) {
	fmt.Println(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text))
}

// stateDir is the command line's, so that `glassroom diff` finds the run.
func stateDir() string {
	state := cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(os.Getenv("HOME"), ".local/state"))
	return cmp.Or(os.Getenv("GLASSROOM_HOME"), filepath.Join(state, "glassroom"))
}
