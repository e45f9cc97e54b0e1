package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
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

// saveRunsc returns a step that restores the web server, and ends at its first reply.
func saveRunsc(runsc kit.Runtime, bundle string) (kit.Step, error) {
	if err := kit.WriteSpec(bundle, kit.NewSpec([]string{"/bin/bash", "-c", underRunsc})); err != nil {
		return kit.Step{}, err
	}
	c := &container{runsc: runsc, bundle: bundle, id: kit.NewName()}
	image := "--image-path=" + bundle + "/checkpoint"
	if err := c.start("", "run"); err != nil {
		return kit.Step{}, err
	}
	save := runsc.Command("checkpoint", image, "--compression=none", "--exclude-committed-zero-pages", c.id)
	err := errors.Join(kit.Run(save, ""), c.end())
	return kit.Step{Do: func() error { return c.start("\n", "restore", "--background", image) }, After: c.end}, err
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
