package daemon_test

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestTmpIsPartOfTheRootUnlessNoexec(t *testing.T) {
	t.Parallel()
	const link, run = "touch /tmp/a /var/tmp/a && ln /tmp/a b", "cp /bin/true /tmp/true && /tmp/true"
	start(t, withUsers).prints(link+" && "+run+" && stat -c %a /tmp /var/tmp", "1777\n1777")
	b := start(t, withUsers, func(p *policy.Policy) { p.Filesystem.NoExec = true })
	b.fails(run, "Permission denied")
	b.fails(link, "cross-device")
}

func TestAnAllowListKnowsPython(t *testing.T) {
	t.Parallel()
	config := configOf(t, withUsers, func(p *policy.Policy) { p.Commands.Allow = []string{"bash", "python"} })
	config.Environ = []string{"PATH=/usr/bin:/bin"}
	b := startWith(t, config)
	b.prints("python -c 'print(6 * 7)'", "42")
	b.fails("ls", "Permission denied")
}
