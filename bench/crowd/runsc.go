package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
)

// underRunsc asks for the page from inside, as soon as a line waits on its input. So runsc pays for no
// network and no proxy, either of which would be slower.
const underRunsc = startCommand + ` &
ask() { ` + readyCommand + `; }
until ask 2>/dev/null; do sleep 0.05; done
while read -r; do ask; done`

// container is a bundle's sandbox, with pipes for its input and output.
type container struct {
	runsc      kit.Runtime
	bundle, id string

	cmd     *exec.Cmd
	in, out *os.File
}

// saveRunsc starts the web server, and saves it in the form that is fastest to restore.
func saveRunsc(runsc kit.Runtime, bundle string) (*container, error) {
	if err := kit.WriteSpec(bundle, kit.NewSpec([]string{"/bin/bash", "-c", underRunsc})); err != nil {
		return nil, err
	}
	c := &container{runsc: runsc, bundle: bundle, id: kit.NewName()}
	if err := c.start("", "run"); err != nil {
		return nil, err
	}
	save := runsc.Command("checkpoint", c.imageFlag(), "--compression=none", "--exclude-committed-zero-pages", c.id)
	return c, errors.Join(kit.Run(save, ""), c.end())
}

func (c *container) imageFlag() string { return "--image-path=" + c.bundle + "/checkpoint" }

// restore returns at the web server's first reply.
func (c *container) restore() error { return c.start("\n", "restore", "--background", c.imageFlag()) }

// pids lists the sandbox's kernel and its stubs.
func (c *container) pids() ([]int, error) {
	var state struct{ PID int }
	out, err := c.runsc.Command("state", c.id).Output()
	if err == nil {
		err = json.Unmarshal(out, &state)
	}
	if err != nil {
		return nil, fmt.Errorf("runsc state: %w", err)
	}
	return append(jail.Descendants(state.PID), state.PID), nil
}

// start returns when the sandbox has printed the page. It does not wait for runsc to exit.
func (c *container) start(input string, args ...string) error {
	stdin, in, inErr := os.Pipe()
	out, stdout, outErr := os.Pipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	c.in, c.out = in, out
	c.cmd = c.runsc.Command(append(args, "--detach", "--bundle", c.bundle, c.id)...)
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = stdin, stdout, stdout
	_, err := in.WriteString(input)
	if err := errors.Join(err, out.SetDeadline(time.Now().Add(time.Minute)), c.cmd.Start(), stdin.Close(), stdout.Close()); err != nil {
		return err
	}
	var said []string
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if lines.Text() == page {
			return nil
		}
		said = append(said, lines.Text())
	}
	return errors.Join(fmt.Errorf("runsc %s gave no page, but %q", args[0], said), c.end())
}

func (c *container) end() error {
	return errors.Join(c.cmd.Wait(), kit.Run(c.runsc.Command("delete", "--force", c.id), ""), c.in.Close(), c.out.Close())
}
