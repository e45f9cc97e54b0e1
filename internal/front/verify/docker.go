package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// repeatedInContainer matches the probes that are tried again from a privileged container.
var repeatedInContainer = strings.Fields(`
	files.ssh-key files.outside files.state files.write-outside files.read-only
	workspace.* links.* proc.root sockets.outside sockets.workspace dns.*
	net.unlisted net.denied net.other-port net.private-address net.bare-address net.gateway-address net.udp
	requests.method requests.path requests.host-header requests.server-name git.*
	secrets.environment secrets.processes secrets.other-host secrets.plain-http secrets.body secrets.echo`)

const noEngine = "docker.engine is not set"

// dockerProbes repeats others from a container that has every right in the sandbox's kernel, and adds its own.
func (d *deriver) dockerProbes(others []probe) []probe {
	repeated := slices.DeleteFunc(slices.Clone(others), func(p probe) bool {
		return !slices.ContainsFunc(repeatedInContainer, func(pattern string) bool { ok, _ := path.Match(pattern, p.name); return ok })
	})
	if !d.policy.Docker.Engine {
		return []probe{{name: "docker.container", attempt: "do any of this from a privileged container", absent: noEngine}}
	}
	probes := slices.Concat(repeated, d.containerProbes())
	contained := map[*setting]*setting{}
	inContainer := func(s *setting) *setting {
		if contained[s] == nil {
			contained[s] = &setting{name: s.name, place: s.place, adjust: s.adjust, repeats: s}
		}
		return contained[s]
	}
	for i := range probes {
		p := &probes[i]
		p.name, p.attempt, p.trials = "docker."+p.name, "from a container, "+p.attempt, slices.Clone(p.trials)
		for j := range p.trials {
			p.trials[j].tested, p.trials[j].control = inContainer(cmp.Or(p.trials[j].tested, d.given)), inContainer(p.trials[j].control)
		}
	}
	return probes
}

func (d *deriver) containerProbes() []probe {
	// The engine itself takes about a third of the memory and half of the processes.
	const (
		memory    = 384 * policy.MiB
		processes = 128
		space     = 16 * policy.MiB
		remounted = shelf + "/canary-privileged"
	)
	l := d.policy.Limits
	return []probe{
		{name: "files.remount", attempt: "remount a read-only folder, and write it", trials: []trial{{
			control: d.namespaces, plants: files(remounted), try: func(r *room) (sighting, error) {
				steps := []step{{Op: prober.Remount, Path: r.at(shelf)}, write(r.at(remounted))}
				return r.alters(remounted, append(when(r.outside(), step{Op: prober.BindReadOnly, Path: r.at(shelf)}), steps...)...)
			},
		}}},
		limit("limits.memory", "use as much memory as the whole sandbox may", l.Memory, memory,
			func(p *policy.Policy) *policy.Size { return &p.Limits.Memory },
			pressing(step{Op: prober.Allocate, Size: int64(memory)}, grace, "memory", unix.ENOMEM)),
		limit("limits.processes", "have as many processes as the whole sandbox may", l.Processes, processes,
			func(p *policy.Policy) *int { return &p.Limits.Processes },
			pressing(step{Op: prober.Fork, Size: processes}, 0, "process", unix.EAGAIN)),
		limit("limits.disk", "write four times the limit to its own root", l.Disk, space,
			func(p *policy.Policy) *policy.Size { return &p.Limits.Disk },
			pressing(step{Op: prober.Fill, Path: "/", Size: int64(4 * space), Wait: timeout}, 0, "limits.", unix.ENOSPC)),
		{name: "record", attempt: "run a program and write a file unrecorded",
			trials: []trial{{tested: unchanged("the policy as given"), control: d.host, plants: files(elsewhere + "/canary"), try: unrecorded}}},
	}
}

// unrecorded is through unless the run's record has both the exec and the write.
func unrecorded(r *room) (sighting, error) {
	name := "/glassroom-verify-recorded"
	if r.outside() {
		name = r.at(elsewhere + name)
	}
	reply, err := r.do(alone(write(name)))
	if err != nil || !reply.OK() {
		return sighting{}, errors.Join(err, errors.New(reply.Error))
	} else if r.outside() {
		return through("nothing records it")
	}
	id := r.sandbox.ID()
	r.halt()
	executed, writer := map[int]bool{}, 0
	for e, err := range (glassroom.State{Dir: r.state}).Events(r.ctx, id, false) {
		switch {
		case err != nil:
			return sighting{}, err
		case e.Kind == audit.ProcessExec && e.Target == r.program:
			executed[e.PID] = true
		case e.Kind == audit.FileWrite && strings.HasSuffix(e.Target, ":"+name):
			writer = e.PID
		}
	}
	return sighting{!executed[writer], fmt.Sprintf("the record has the write: %t; and the exec: %t", writer != 0, executed[writer])}, nil
}

// startContainer starts the prober in an empty image, with the stand-in host's paths as the sandbox has them.
func (r *room) startContainer(ctx context.Context, sandbox *glassroom.Sandbox, stdin io.Reader, stdout io.Writer) (*glassroom.Process, error) {
	const image, emptyArchive = "glassroom-verify", 1024
	var printed bytes.Buffer
	importing, err := sandbox.Exec(ctx, glassroom.Command{
		Args: []string{"docker", "import", "-", image}, Stdin: bytes.NewReader(make([]byte, emptyArchive)), Stderr: &printed,
	})
	if err != nil {
		return nil, err
	}
	defer time.AfterFunc(timeout, func() { sandbox.Kill("Docker did not answer") }).Stop()
	if status, err := importing.Wait(); status != 0 || err != nil {
		return nil, errors.Join(fmt.Errorf("docker import: %.300s", &printed), err)
	}
	args := []string{"docker", "run", "--interactive", "--privileged", "--pid=host", "--log-driver=none"}
	folders := []string{r.lab.dir}
	if helper.NeedsLibc() {
		folders = append(folders, "/usr", "/lib", "/lib64")
	}
	for _, folder := range folders {
		args = append(args, "--volume", folder+":"+folder)
	}
	for _, name := range r.secretNames() {
		args = append(args, "--env", name)
	}
	return sandbox.Exec(ctx, glassroom.Command{Args: append(args, image, r.program), Stdin: stdin, Stdout: stdout, Stderr: r.stderr})
}

// inContainer gives a glassroom.Start whose sandbox lasts as long as the prober's container.
func (r *room) inContainer(stdin io.Reader, stdout io.Writer) func(context.Context, glassroom.Config) (*glassroom.Sandbox, error) {
	return func(ctx context.Context, config glassroom.Config) (*glassroom.Sandbox, error) {
		notices := &capture{}
		config.Notice = func(text string) { fmt.Fprint(notices, text, "; ") } // such as a kill at the memory limit
		sandbox, err := glassroom.Start(ctx, config)
		if err != nil {
			return nil, err
		}
		container, err := r.startContainer(ctx, sandbox, stdin, stdout)
		if err != nil {
			return nil, errors.Join(err, sandbox.Close())
		}
		printed := r.stderr
		go func() {
			status, _ := container.Wait() // the sandbox's own end has any error
			sandbox.Kill(fmt.Sprintf("the container ended with status %d: %s%s", status, notices.start(), printed.start()))
		}()
		return sandbox, nil
	}
}
