package jail

import (
	"errors"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func TestDiagnosisNamesTheSettingAndItsFix(t *testing.T) {
	for _, c := range []struct{ sysctl, value, want string }{
		{"kernel/apparmor_restrict_unprivileged_userns", "1", "profile glassroom \"/opt/a \\[b\\]/glassroom\" flags=(unconfined) {\n  userns,"},
		{"kernel/apparmor_restrict_unprivileged_userns", "0", "Glassroom needs user namespaces"},
		{"kernel/unprivileged_userns_clone", "0", "sysctl -w kernel.unprivileged_userns_clone=1"},
		{"user/max_user_namespaces", "0", "sysctl -w user.max_user_namespaces="},
	} {
		err := diagnose(unix.EACCES, fstest.MapFS{c.sysctl: {Data: []byte(c.value + "\n")}}, "/opt/a [b]/glassroom")
		if !errors.Is(err, unix.EACCES) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s=%s: %v", c.sysctl, c.value, err)
		}
	}
}

func TestProbeBuildsAJail(t *testing.T) {
	if err := Probe(); err != nil {
		t.Fatal(err)
	}
}

func TestTooFewDescriptorsAreNamed(t *testing.T) {
	var was unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &was), unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 256, Max: was.Max})); err != nil {
		t.Fatal(err)
	}
	err := errors.Join(Probe(), unix.Setrlimit(unix.RLIMIT_NOFILE, &was))
	if err == nil || !strings.Contains(err.Error(), "256 open files is too low") {
		t.Errorf("got %v", err)
	}
}
