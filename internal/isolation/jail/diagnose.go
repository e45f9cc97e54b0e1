package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/isolation"
)

// Probe builds an empty jail. Its error gives the cause and the fix.
func Probe() error {
	g, err := Launch(isolation.Options{}, helper.Probe)
	if err != nil {
		return err
	}
	defer g.Stop()
	return g.AwaitReady()
}

func explainStart(err error, owner *Identity, program helper.File) error {
	if info, statErr := program.Stat(); owner.Spare && statErr == nil && info.Mode()&0o005 != 0o005 {
		return fmt.Errorf("a sandbox that root starts runs as a spare user, who must be able to run this program: chmod o+rx %s", executablePath())
	}
	const usual = 1024 // over roomFD
	if files := new(unix.Rlimit); errors.Is(err, unix.EBADF) && unix.Getrlimit(unix.RLIMIT_NOFILE, files) == nil && files.Cur < usual {
		return errclass.Unsupported("a limit of %d open files is too low for a sandbox; raise `ulimit -Hn` to %d or more", files.Cur, usual)
	}
	return explainRestriction(fmt.Errorf("making a user namespace: %w", err))
}

func explainRestriction(err error) error {
	return diagnose(err, os.DirFS("/proc/sys"), executablePath())
}

// diagnose adds to a jail's failure the host setting that explains it.
func diagnose(err error, sysctls fs.FS, executable string) error {
	is := func(name, value string) bool {
		text, err := fs.ReadFile(sysctls, name)
		return err == nil && strings.TrimSpace(string(text)) == value
	}
	switch {
	case is("user/max_user_namespaces", "0"):
		return errclass.Unsupported("%w\nThis host has user namespaces switched off. As root, run:\n  sysctl -w user.max_user_namespaces=15000", err)
	case is("kernel/unprivileged_userns_clone", "0"):
		return errclass.Unsupported("%w\nThis host keeps user namespaces for root. As root, run:\n  sysctl -w kernel.unprivileged_userns_clone=1", err)
	case is("kernel/apparmor_restrict_unprivileged_userns", "1"):
		return errclass.Unsupported("%w\nAppArmor restricts user namespaces on this host. To allow them for this program alone, "+
			"save the following as /etc/apparmor.d/glassroom, then run `sudo apparmor_parser -r /etc/apparmor.d/glassroom`:\n\n%s",
			err, AppArmorProfile(executable))
	case errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("%w\nThe limit on namespaces is reached. End other sandboxes, or raise the user.max_*_namespaces sysctls", err)
	}
	return errclass.Unsupported("%w\nGlassroom needs user namespaces. Inside a container, its seccomp and AppArmor profiles must allow them", err)
}

// AppArmorProfile lets one executable use user namespaces where AppArmor
// restricts them, as on Ubuntu 24.04, and changes nothing else.
func AppArmorProfile(executable string) string {
	var literal strings.Builder
	for _, r := range executable {
		if strings.ContainsRune(`\"*?[]{}^@`, r) {
			literal.WriteByte('\\')
		}
		literal.WriteRune(r)
	}
	return "abi <abi/4.0>,\ninclude <tunables/global>\n\nprofile glassroom \"" + literal.String() + "\" flags=(unconfined) {\n  userns,\n}\n"
}

func executablePath() string {
	path, err := os.Executable()
	if err != nil {
		return "/path/to/glassroom"
	}
	return path
}

// labelNextExec has the next program that this thread starts run under the labels.
func labelNextExec(options isolation.Options) error {
	if options.AppArmor != "" {
		if err := writeAttribute("apparmor/exec", "exec "+options.AppArmor); err != nil {
			return errclass.Unsupported("the AppArmor profile %q cannot be applied (%w); enable AppArmor and load it with apparmor_parser", options.AppArmor, err)
		}
	}
	if options.SELinux != "" {
		// Another module, or none, would take the write and mean something else by it.
		enforcing, err := os.ReadFile("/sys/fs/selinux/enforce")
		if err != nil || string(enforcing) != "1" {
			return errclass.Unsupported("the SELinux label %q cannot be applied, as this host does not enforce SELinux", options.SELinux)
		}
		if err := writeAttribute("exec", options.SELinux); err != nil {
			return errclass.Unsupported("the SELinux label %q cannot be applied: %w", options.SELinux, err)
		}
	}
	return nil
}

func writeAttribute(name, value string) error {
	f, err := os.OpenFile("/proc/thread-self/attr/"+name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}
