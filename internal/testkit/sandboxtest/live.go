package sandboxtest

import (
	"io"
	"slices"
)

// Live is a run that does nothing but last, for a test to work in.
type Live struct {
	*Job
	Name  string
	input io.Closer
}

// StartLive starts such a run under a name, with flags of run.
func (h *Host) StartLive(name string, flags ...string) *Live {
	h.T.Helper()
	cmd := h.CLI(slices.Concat([]string{"run", "--name", name}, flags, []string{"--", "sh", "-c", "echo is-up; read _ || true"})...)
	input, err := cmd.StdinPipe()
	h.Must(err)
	return &Live{h.Start(cmd).Await("is-up"), name, input}
}

// Sh runs a shell script in it.
func (l *Live) Sh(script string) Result {
	l.host.T.Helper()
	return l.StartSh(script).Wait()
}

// StartSh is Sh in the background.
func (l *Live) StartSh(script string) *Job {
	l.host.T.Helper()
	return l.host.Start(l.host.CLI("exec", l.Name, "--", "sh", "-ec", script))
}

// End has its command exit.
func (l *Live) End() Result {
	l.host.T.Helper()
	l.input.Close()
	return l.Wait()
}
