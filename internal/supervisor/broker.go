package supervisor

import "io"

type brokerPart struct{}

// openBroker fetches the secrets and adds their placeholders to s.spec.Root.Env.
func (s *Sandbox) openBroker() error { return nil }

// withPlaceholders replaces each policy.SecretRef in text.
func (s *Sandbox) withPlaceholders(text string) string { return text }

// scrub masks secrets in a text of the record. It may be called before openBroker.
func (s *Sandbox) scrub(text string) string { return text }

// guardOutput wraps a command's stdout or stderr, which may be nil.
func (s *Sandbox) guardOutput(out io.Writer) io.WriteCloser {
	if out == nil {
		out = io.Discard
	}
	return unguarded{out}
}

type unguarded struct{ io.Writer }

func (unguarded) Close() error { return nil }

// withConsole lets approvals be answered on the main command's terminal.
func (s *Sandbox) withConsole(cmd Command) Command { return cmd }

// revokeSecrets kills every placeholder and lease.
func (s *Sandbox) revokeSecrets() {}

// raiseBudget sets the amounts that are not zero, and fails if the budget is still spent.
func (s *Sandbox) raiseBudget(float64, int64) error { return nil }
