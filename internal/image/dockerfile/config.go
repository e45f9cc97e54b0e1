package dockerfile

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
)

const maxPorts = 1 << 16

// add carries out any instruction but FROM.
func (s *stage) add(command instructions.Command) error {
	text := fmt.Sprint(command)
	err := s.expand(command)
	if err == nil {
		err = s.dispatch(command, Step{Line: firstLine(command.Location()), Text: text})
	}
	_, located := errors.AsType[*Error](err)
	if err != nil && !located && !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, errExpansion) && strings.Contains(text, "$") {
		return &needsVariables{err}
	}
	return err
}

func (s *stage) expand(command instructions.Command) error {
	_, isArg := command.(*instructions.ArgCommand) // its default may never be used
	if words, ok := command.(instructions.SupportsSingleWordExpansion); ok && !isArg {
		if err := words.Expand(func(word string) (string, error) { return s.word(word, s.env) }); err != nil {
			return err
		}
	}
	if documents, ok := command.(instructions.SupportsSingleWordExpansionRaw); ok {
		return documents.ExpandRaw(func(text string) (string, error) { return s.forDocuments().word(text, s.env) })
	}
	return nil
}

func (s *stage) dispatch(command instructions.Command, step Step) (err error) {
	switch c := command.(type) {
	case *instructions.RunCommand:
		step.Run, err = s.planRun(c)
	case *instructions.CopyCommand:
		step.Copy, err = s.planCopy(c)
	case *instructions.AddCommand:
		step.Copy, err = s.planAdd(c)
	case *instructions.WorkdirCommand:
		s.Config.WorkingDir = s.absolute(c.Path)
		step.Workdir = &Workdir{Path: s.Config.WorkingDir, User: s.Config.User}
	default:
		return s.configure(command)
	}
	s.Steps = append(s.Steps, step)
	return err
}

// absolute cleans a path, which may be relative to the working folder.
func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.Config.WorkingDir, name)
}

// configure carries out an instruction that changes no file.
func (s *stage) configure(command instructions.Command) error {
	config := &s.Config
	switch c := command.(type) {
	case *instructions.ArgCommand:
		return s.declare(c, &s.env)
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			if err := s.env.set(pair.Key, pair.Value); err != nil {
				return err
			}
			if err := (*variables)(&config.Env).set(pair.Key, pair.Value); err != nil {
				return err
			}
		}
	case *instructions.LabelCommand:
		for _, pair := range c.Labels {
			put(&config.Labels, pair.Key, pair.Value)
		}
	case *instructions.MaintainerCommand:
		put(&config.Labels, "maintainer", c.Maintainer)
	case *instructions.UserCommand:
		config.User = c.User
	case *instructions.ShellCommand:
		config.Shell = c.Shell
	case *instructions.CmdCommand:
		config.Cmd, s.hasCmd = s.commandLine(c.ShellDependantCmdLine), true
	case *instructions.EntrypointCommand:
		config.Entrypoint = s.commandLine(c.ShellDependantCmdLine)
		if !s.hasCmd {
			config.Cmd = nil // the base's was meant for another entry point
		}
	case *instructions.HealthCheckCommand:
		h := c.Health
		if h.StartInterval != 0 {
			return errclass.Unsupported("HEALTHCHECK --start-interval is not supported; leave it out")
		}
		config.Healthcheck = &v1.HealthConfig{
			Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries,
		}
	case *instructions.ExposeCommand:
		return s.expose(c.Ports)
	case *instructions.VolumeCommand:
		if slices.Contains(c.Volumes, "") {
			return errors.New("VOLUME has an empty path")
		}
		for _, volume := range c.Volumes {
			put(&config.Volumes, volume, struct{}{})
		}
	case *instructions.StopSignalCommand:
		if !isSignal(c.Signal) {
			return fmt.Errorf("%.100q is not a signal; write one like SIGTERM or 15", c.Signal)
		}
		config.StopSignal = c.Signal
	default:
		return errclass.Unsupported("%s is not supported", strings.ToUpper(command.Name()))
	}
	return nil
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

func (s *stage) commandLine(line instructions.ShellDependantCmdLine) []string {
	if !line.PrependShell {
		return line.CmdLine
	}
	shell := s.Config.Shell
	if len(shell) == 0 {
		shell = []string{"/bin/sh", "-c"}
	}
	return append(slices.Clone(shell), strings.Join(line.CmdLine, " "))
}

func isSignal(text string) bool {
	if number, err := strconv.Atoi(text); err == nil {
		return number > 0 && number <= 64
	}
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	return unix.SignalNum("SIG"+name) != 0 || strings.HasPrefix(name, "RTMIN") || strings.HasPrefix(name, "RTMAX")
}

func (s *stage) expose(specs []string) error {
	for _, spec := range specs {
		words, err := s.words(spec, s.env)
		if err != nil {
			return err
		}
		for _, word := range words {
			if err := s.exposeRange(word); err != nil {
				return err
			}
		}
	}
	return nil
}

// exposeRange reads [HOST:]FIRST[-LAST][/PROTOCOL]. The host's part means nothing in an image.
func (s *stage) exposeRange(spec string) error {
	ports, protocol, _ := strings.Cut(strings.ToLower(spec[strings.LastIndexByte(spec, ':')+1:]), "/")
	if protocol == "" {
		protocol = "tcp"
	}
	from, to, isRange := strings.Cut(ports, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if firstErr != nil || lastErr != nil || last < first || !slices.Contains([]string{"tcp", "udp", "sctp"}, protocol) {
		return fmt.Errorf("%.100q is not a port; write one like 80, 53/udp or 8000-8010", spec)
	}
	if *s.left -= 64 * int(last-first+1); *s.left < 0 || len(s.Config.ExposedPorts)+int(last-first) >= maxPorts {
		return fmt.Errorf("over %d ports are exposed", maxPorts)
	}
	for port := first; port <= last; port++ {
		put(&s.Config.ExposedPorts, fmt.Sprintf("%d/%s", port, protocol), struct{}{})
	}
	return nil
}
