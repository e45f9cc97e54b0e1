package supervisor

import (
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// concealGiven keeps out the secrets' values that the caller has put in env or in
// the main command, as a shell does with "$TOKEN".
func (s *Sandbox) concealGiven() error {
	replaced := false
	for name, value := range s.policy.Env {
		concealed, err := s.broker.secrets.Conceal(value)
		if err != nil {
			return errclass.Denied("env.%s: %w", name, err)
		}
		s.policy.Env[name], replaced = concealed, replaced || concealed != value
	}
	if s.config.Main != nil {
		s.config.Main = new(*s.config.Main) // the caller's stays as it is
		inMain, err := s.concealCommand(&s.config.Main.Command)
		if err != nil {
			return err
		}
		replaced = replaced || inMain
	}
	if replaced {
		s.notice("a secret's real value was in the command line or in env; the sandbox gets its placeholder there")
	}
	return nil
}

// concealCommand gives cmd new arguments and variables, with placeholders for the secrets' values.
func (s *Sandbox) concealCommand(cmd *control.Command) (replaced bool, err error) {
	cmd.Args, cmd.Env = slices.Clone(cmd.Args), slices.Clone(cmd.Env)
	for _, texts := range [][]string{cmd.Args, cmd.Env} {
		for i, text := range texts {
			if texts[i], err = s.latestSecrets().Conceal(text); err != nil {
				return false, errclass.Denied("the command line: %w", err)
			}
			replaced = replaced || texts[i] != text
		}
	}
	return replaced, nil
}
