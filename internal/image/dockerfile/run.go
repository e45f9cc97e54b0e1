package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

const maxMounts = 32

func (s *stage) planRun(c *instructions.RunCommand) (*Run, error) {
	network, mounts := instructions.GetNetwork(c), instructions.GetMounts(c)
	switch {
	case network == instructions.NetworkHost:
		return nil, errclass.Unsupported("RUN --network=host is not supported: a step has the policy's network; --forward offers it a port")
	case instructions.GetSecurity(c) == instructions.SecurityInsecure:
		return nil, errclass.Unsupported("RUN --security=insecure is not supported: every step runs in a sandbox")
	case len(instructions.GetDevices(c)) > 0:
		return nil, errclass.Unsupported("RUN --device is not supported")
	case len(mounts) > maxMounts:
		return nil, fmt.Errorf("RUN has over %d mounts", maxMounts)
	case len(c.CmdLine) == 0:
		return nil, errors.New("RUN has no command")
	}
	run := &Run{Command: Command{
		Env: slices.Clone(s.env), Dir: s.absolute("."), User: s.Config.User, NoNetwork: network == instructions.NetworkNone,
	}}
	run.Args, run.Script = s.withDocuments(c.ShellDependantCmdLine)
	if slices.ContainsFunc(run.Args, func(arg string) bool { return len(arg) >= maxVariable }) {
		return nil, fmt.Errorf("the command is over %d KiB; COPY it as a script, and run that", maxVariable>>10)
	}
	for _, given := range mounts {
		mount, err := s.planMount(given)
		if err != nil {
			return nil, err
		}
		run.Mounts = append(run.Mounts, mount)
	}
	// A mount comes after the one that it lies in.
	slices.SortStableFunc(run.Mounts, func(a, b Mount) int { return len(a.Target) - len(b.Target) })
	return run, checkNesting(run.Mounts)
}

// withDocuments puts a command's here-documents back into it. One that stands alone is the script itself.
func (s *stage) withDocuments(line instructions.ShellDependantCmdLine) ([]string, Document) {
	if len(line.Files) == 0 {
		return s.commandLine(line), Document{}
	}
	script := line.CmdLine[0]
	if first := line.Files[0]; parser.MustParseHeredoc(script) != nil {
		if script = first.Data; first.Chomp {
			script = parser.ChompHeredocContent(script)
		}
		if strings.HasPrefix(script, "#!") {
			return nil, Document{first.Name, script}
		}
	} else {
		for _, file := range line.Files {
			script += "\n" + file.Data + file.Name
		}
	}
	line.CmdLine = []string{script}
	return s.commandLine(line), Document{}
}

func (s *stage) planMount(given *instructions.Mount) (m Mount, err error) {
	m.MountOptions = MountOptions{Type: MountType(given.Type), Target: s.absolute(given.Target)}
	switch m.Type {
	case Bind:
		m.Path = path.Join("/", given.Source)
		m.From, err = s.source(given.From)
	case Cache:
		m.ID, m.ReadOnly = cmp.Or(given.CacheID, path.Clean(given.Target)), given.ReadOnly
		if given.From != "" || path.Join("/", given.Source) != "/" {
			err = errclass.Unsupported("a cache mount with from= or source= is not supported; leave them out, and it starts empty")
		}
	case Tmpfs:
	case Secret:
		m.ID, m.Required = cmp.Or(given.Source, given.CacheID, path.Base(given.Target)), given.Required
		if given.Env != nil {
			m.Env = cmp.Or(*given.Env, m.ID)
		}
		if given.Target == "" && m.Env != "" {
			m.Target = ""
		} else if given.Target == "" {
			m.Target = path.Join("/run/secrets", path.Base(m.ID))
		}
	default:
		err = errclass.Unsupported("RUN --mount=type=%s is not supported; git reaches a host over HTTPS with a --secret for it", given.Type)
	}
	switch {
	case err != nil:
	case m.Target == "/" || given.Target == "" && m.Type != Secret:
		err = errors.New("a mount needs a target other than /")
	case subpath.Within(m.Target, "/proc", "/sys", "/dev"):
		err = errclass.Unsupported("a mount at %s is not supported: the sandbox has its own", m.Target)
	}
	return m, err
}

func checkNesting(mounts []Mount) error {
	for i, outer := range mounts {
		for _, inner := range mounts[i+1:] {
			if outer.Type == Cache && inner.Type != Cache && subpath.Within(inner.Target, outer.Target) {
				return errclass.Unsupported("a %s mount inside the cache mount at %s is not supported", inner.Type, outer.Target)
			}
			if outer.Target != "" && outer.Target == inner.Target {
				return fmt.Errorf("two mounts have the target %s", inner.Target)
			}
		}
	}
	return nil
}
